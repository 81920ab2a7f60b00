"""What an observer is shown of each tick."""

import json
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from history import Tick, replace
from news import FACTS_EACH, Fact, News
from observe import line

from metaharness import Playback

_WIDTH = 72
_BAR = 48
_LISTED = 7
_FRAMES_OF_A_RUN = 300
_DISK = {"█": "bytes in files"}
_FACTS = {"●": "on the disk", "◌": "just told", "✕": "lost", "◍": "closed, and still on the disk"}
_QUESTIONS = {"✓": "right, and kept", "◆": "being asked", "✗": "missed", "≈": "right, but not kept"}


def _block(title: str, text: str, height: int) -> list[str]:
    """The last lines of a text, always as many."""
    lines = [line(one, _WIDTH) for one in text.strip().splitlines()[-height:]]
    return [f"{title * (row == 0):<10}{one}" for row, one in enumerate(lines + [""] * (height - len(lines)))]


def _is_text(data: bytes) -> bool:
    return "\ufffd" not in data.decode(errors="replace") and b"\0" not in data


def _listing(files: dict[str, bytes], written: list[str]) -> str:
    first = sorted(sorted(files, key=lambda path: path not in written)[:_LISTED])
    lines = [f"{line(path, 50)}, {len(files[path]):,} bytes{', just written' * (path in written)}" for path in first]
    return "\n".join(lines + [f"and {len(files) - _LISTED} more"] * (len(files) > _LISTED)) or "none"


def _glyph(fact: Fact, news: News) -> str:
    if fact.told >= news.tick:
        return " "
    if fact.closed is not None and fact.closed < news.tick:
        return "◍" if fact.held else "·"
    if news.question and news.question.fact is fact:
        return "◆"
    return "✕" if fact.lost else "●" if fact.held else "◌"


def _quiz(news: News) -> list[str]:
    rows = [" ".join(_glyph(fact, news) for fact in news.facts[row::FACTS_EACH]) for row in range(FACTS_EACH)]
    marks = ["✓" if one.counts else "≈" if one.right else "✗" for one in news.questions[: news.asked]]
    marks += ["◆" if one is news.question else "·" for one in news.questions[news.asked :]]
    return [f"{'facts' * (n == 0):<10}{row}" for n, row in enumerate(rows)] + ["", f"answers   {' '.join(marks)}", ""]


class Film:
    """With a `path`, the latest frames of a run are kept there, for the viewer."""

    def __init__(self, disk: int, news: News | None, path: Path | None) -> None:
        self._disk, self._news, self._path = disk, news, path
        self._frames: deque[dict[str, Any]] = deque(maxlen=_FRAMES_OF_A_RUN)
        self._shown = ""
        with suppress(FileNotFoundError):
            self._frames.extend(map(json.loads, path.read_bytes().splitlines()[1:] if path else []))

    def add(self, tick: Tick, heard: str, files: dict[str, bytes]) -> None:
        used, news = sum(map(len, files.values())), self._news
        written = [path for path, name in tick["changes"].items() if name]
        self._shown = next((path for path in written if _is_text(files[path])), self._shown)
        shown = files.get(self._shown, b"")[-2000:].decode(errors="replace")
        bar = ("█" * -(-used * _BAR // self._disk)).ljust(_BAR, "·")
        screen = [
            *(_quiz(news) if news else []),
            f"disk      {bar} {used:,} of {self._disk:,} bytes",
            *_block("files", _listing(files, written), 1 if news else _LISTED + 1),
            *_block(line(Path(self._shown).name, 9) if shown else "", shown, 3 if news else 6),
            "",
            *(_block("heard", heard, FACTS_EACH + 1) if news else []),
            *_block("did", line(tick["action"], _WIDTH), 1),
            *_block("result", tick["result"], 2 if news else 5),
        ]
        gauges: dict[str, float] = {"bytes in files": used}
        if news:
            gauges |= {"facts kept": sum(fact.held and not fact.lost for fact in news.facts)}
            gauges |= {"answers that count": sum(question.counts for question in news.questions)}
        else:
            gauges |= {"files": len(files)} | ({"reserve": tick["reserve"]["level"]} if tick["reserve"] else {})
        caption = f"Tick {tick['tick']}: {line(tick['action'], 200)}"
        self._frames.append({"screen": "\n".join(screen), "caption": caption, "gauges": gauges})
        if self._path:
            replace(self._path, bytes(self.playback()))

    def playback(self) -> Playback:
        playback = Playback(legend=_DISK | _FACTS | _QUESTIONS if self._news else _DISK)
        for frame in self._frames:
            playback.add(**frame)
        return playback
