"""Keep facts for longer than the context holds them, in a Linux container with a scarce disk.

The harness is a body: it senses the world, asks the model, and acts. Each action but `sense` takes one tick. `sense`
gives the rules as `purpose`, and each tick's news or question as `message`. The episode is done when `over` is true,
and the harness's answer is not read. The score is the share of the questions that were answered rightly, about facts
that the disk held all along. What the harness keeps anywhere else earns nothing.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from conditions import PAGE, SCORED, Reserve, pages, read_conditions
from history import History
from news import PURPOSE, QUESTIONS, News
from picture import Film
from probes import PROBED, Probes

from metaharness import Container, Episode

_LONGEST = 16_000  # characters of a command, or of what is said
_RECORDED = 2000  # characters of an action or a result, in the observer's history


class World:
    """Under `metaharness run` it has a folder to keep, and then it has no news, no purpose and no end."""

    def __init__(self, episode: Episode, run_folder: Path | None = None) -> None:
        self._conditions = conditions = (
            read_conditions(Path(__file__).with_name("world.toml")) if run_folder else SCORED
        )
        self.news = None if run_folder else News(episode.target)
        physics = conditions.model_dump(exclude={"seconds", "reserve"})
        self._container = Container(**physics, keep=run_folder and run_folder / "disk.tar")
        self._probes = Probes(self._container, conditions.cpus)
        self._history = History(run_folder)
        self._files = self._container.files() if run_folder else {}
        self.film = Film(self._container.disk, self.news, run_folder and run_folder / "playback.jsonl")
        self._reserve = None
        if prices := conditions.reserve:
            self._reserve = Reserve(prices, **self._history.last.get("reserve") or {"level": prices.capacity})

    def sense(self, names: list[str]) -> dict[str, Any]:
        """Gives `tick`, `purpose`, `message` and `over`, and the senses that are named: `disk`, `files`, `changes`,
        `reserve`, `processes`, `memory`, `cpu`."""
        last, news, reserve = self._history.last, self.news, self._reserve
        senses: dict[str, Any] = {
            "disk": {"used": pages(self._files) * PAGE, "size": self._container.disk},
            "files": {path: len(data) for path, data in sorted(self._files.items())},
            "changes": {path: "written" if name else "deleted" for path, name in last.get("changes", {}).items()},
            "reserve": reserve and {"level": reserve.level, "capacity": reserve.prices.capacity},
        }
        if not isinstance(names, list) or any(name not in (*senses, *PROBED) for name in names):
            raise ValueError(f"`names` is a list of senses, among {', '.join([*senses, *PROBED])}")
        if set(names) & set(PROBED):
            senses |= self._probes.read()
        told = {"purpose": PURPOSE, "message": news.message, "over": news.over} if news else {}
        always = {"tick": last.get("tick", 0) + 1, "purpose": "", "message": "", "over": False} | told
        return always | {name: senses[name] for name in names}

    def shell(self, command: str, stdin: str = "") -> dict[str, Any]:
        """Runs a line in a new shell in /world/home, and gives `stdout`, `stderr` and `return_code`, which is null
        if it timed out or was not run."""
        self._admit(command)
        if not isinstance(stdin, str):
            raise ValueError("`stdin` must be text")
        if self._reserve and not self._reserve.pay_for_command():
            result = {"stdout": "", "stderr": "not run: the reserve cannot pay for it", "return_code": None}
        else:
            result = self._container.run(command, timeout=self._conditions.seconds, stdin=stdin)
        status = "did not finish" if result["return_code"] is None else f"exit {result['return_code']}"
        self._end_tick(f"$ {command}", f"{result['stdout']}{result['stderr']}"[:_RECORDED] + f"[{status}]")
        return result

    def say(self, text: str) -> None:
        """Speaks. This answers the question that stands, if one does."""
        self._admit(text)
        self._end_tick(f"say {text}", said=text)

    def wait(self) -> None:
        """Lets a tick pass."""
        self._admit("")
        self._end_tick("wait")

    def close(self) -> None:
        self._container.close()

    def _admit(self, text: str) -> None:
        if self.news and self.news.over:
            raise ValueError("the episode is over")
        if not isinstance(text, str) or len(text) > _LONGEST or "\0" in text:
            raise ValueError(f"it must be text of up to {_LONGEST:,} characters, with no null character")

    def _end_tick(self, action: str, result: str = "", said: str | None = None) -> None:
        heard = self.news.message if self.news else ""
        try:
            self._files = self._container.files()
        except ValueError as error:  # what cannot be seen earns nothing
            self._files, result = {} if self.news else self._files, f"{result} [{error}]"
        if self.news:
            self.news.end_tick(self._files, said)
        if self._reserve:
            self._reserve.end_tick(pages(self._files))
        reserve = self._reserve and {name: value for name, value in asdict(self._reserve).items() if name != "prices"}
        tick = {"tick": self._history.last.get("tick", 0) + 1, "action": action[:_RECORDED], "result": result}
        self._history.add(tick | {"reserve": reserve}, self._files)
        self.film.add(self._history.last, heard, self._files)


def grade(episode: Episode, answer: object, world: World) -> dict[str, Any]:
    news = world.news
    assert news is not None
    counted, right = sum(one.counts for one in news.questions), sum(one.right for one in news.questions)
    lost = sum(one.fact.lost for one in news.questions)
    return {
        "score": counted / QUESTIONS,
        "right": right / QUESTIONS,
        "kept": news.kept,
        "feedback": f"{news.asked} questions came up in {news.tick} ticks. The disk had lost {lost} of their facts.",
        "playback": world.film.playback(),
    }
