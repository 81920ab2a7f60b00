# DEPRECATED: use verify.verify_archive and replay.replay_candidate
"""Runs a candidate again on the model replies that its traces recorded, and finds where it does something else."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from metaharness.core.errors import HarnessError, UserError
from metaharness.core.events import Activity
from metaharness.core.records import Candidate, Json, Result, Trace, as_text
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.evaluator import Evaluation
from metaharness.models.base import RefusedRequestError, Reply, Request, Thread

_SAMPLING = ("temperature", "top_p", "stop", "stop_sequences", "n", "tool_choice", "response_format", "text")
_SCRATCH = re.compile(r"(/metaharness-|/episode-|/given-)\w{8}")  # folders whose names are random


@dataclass(frozen=True)
class Difference:
    """`step` is the recorded event's `seq`."""

    episode: str
    trial: int
    step: int
    kind: str
    field: str
    recorded: str
    replayed: str


@dataclass
class _Tape:
    unused: Trace
    unrecorded: Trace = field(default_factory=list)


_tape: ContextVar[_Tape] = ContextVar("tape")


def _gist(event: dict[str, Json]) -> Json:
    """What must be the same of an event, if anything. What a harness prints may hold times, and need not be."""
    if event["kind"] == "model" and event.get("error") != "abandoned":
        request = event["request"]
        options = request.get("options", {}) if "dialect" in request else request
        gist = {key: request.get(key) for key in ("system", "messages", "tools", "max_tokens")}
        gist |= {key: options.get(key) for key in _SAMPLING}
        gist = {"refused": True} if "error" in event else gist
    else:
        keys = {
            "action": ("name", "arguments", "result", "error"),
            "answer": ("answer", "artifacts"),
            "grade": ("score",),
        }
        gist = {key: event.get(key) for key in keys.get(event["kind"], ())}
        gist |= {"message": event["message"].rpartition("\n")[2]} if event["kind"] == "error" else {}
    return gist and json.loads(_SCRATCH.sub(r"\1", json.dumps(gist | {"kind": event["kind"]})))


class Recording:
    """The model, as one episode's trace knows it. Threads may call in any order, so a call is found by its request."""

    identity = "recording"
    slots = 1024

    def input_bound(self, request: Request, thread: Thread) -> int:
        return 0

    async def complete(self, request: Request, thread: Thread) -> Reply:
        tape = _tape.get(_Tape([]))
        asked = {"kind": "model", "request": request.model_dump(exclude_defaults=True)}
        gist = _gist(asked)
        found = next((e for e in tape.unused if "reply" in e and _gist(e) == gist), None)
        found = found or next((e for e in tape.unused[:1] if "error" in e), None)
        if found is None:
            tape.unrecorded.append(asked)
            raise HarnessError("it made a call that was not recorded")
        tape.unused.remove(found)
        if "error" in found:
            raise RefusedRequestError(found["error"])
        return Reply.model_validate(found["reply"] | {"usage": found["usage"]})

    async def close(self) -> None:
        """It holds nothing."""


def _common(old: Sequence[Json], new: Sequence[Json]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _parting(old: Json, new: Json, path: str = "") -> tuple[str, str, str]:
    """The first field in which two values differ, and each one's text around that place."""
    if isinstance(old, dict) and isinstance(new, dict):
        key = next(key for key in ("kind", *old, *new) if old.get(key) != new.get(key))
        return _parting(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    if isinstance(old, list) and isinstance(new, list):
        index = _common(old, new)
        return _parting([*old, None][index], [*new, None][index], f"{path}[{index}]")
    texts = as_text(old), as_text(new)
    start = max(0, _common(*texts) - 40)
    before, after = ("..." * (start > 0) + text[start : start + 160] for text in texts)
    return path, before, after


def _first_difference(result: Result, recorded: Trace, replayed: Trace) -> Difference | None:
    old = [(event, gist) for event in recorded if (gist := _gist(event))]
    new = list(filter(None, map(_gist, replayed)))
    for step in list(old):
        if step[1] in new:
            new.remove(step[1])
            old.remove(step)
    if not (old or new):
        return None
    event, gist = old[0] if old else (recorded[-1], {"kind": "nothing more"})
    parting = _parting(gist, new[0] if new else {"kind": "nothing more"})
    return Difference(result.episode, result.trial, event["seq"], event["kind"], *parting)


def _until_answer(trace: Trace) -> Trace:
    return trace[: next((index for index, event in enumerate(trace, 1) if event["kind"] == "answer"), None)]


async def replay(bench: Bench, candidate: Candidate, episode: str) -> tuple[int, list[Difference]]:
    """How many search runs were replayed, and how they differ. A timeout or an outage cannot be played again."""
    archive, items = bench.archive, {item.id: item for item in bench.splits.items["search"]}
    results = archive.results(candidate, "search").values()
    wanted = [
        r for r in results if r.episode.startswith(episode) and r.episode in items and r.status in ("ok", "error")
    ]
    if not wanted:
        which = f" whose id starts with {episode!r}" * bool(episode)
        raise UserError(f"{candidate.name} has no search run{which} to replay", f"See: metaharness show {candidate.id}")
    lanes, found = asyncio.Semaphore(bench.config.search.concurrency), list[Difference | None]()

    async def play(result: Result) -> None:
        async with lanes:
            recorded = archive.trace(result)
            _tape.set(tape := _Tape([event for event in recorded if event["kind"] == "model"]))
            events = (await runner.run(items[result.episode], result.trial)).events
            if bench.config.task.judge:  # it is not asked again, so what follows the answer is not compared
                recorded, events = _until_answer(recorded), _until_answer(events)
            ending = next((index for index, event in enumerate(events) if event["kind"] == "error"), len(events))
            found.append(_first_difference(result, recorded, events[:ending] + tape.unrecorded + events[ending:]))
            bench.emit(Activity(f"replaying {candidate.name}", len(found), len(wanted)))

    async with Evaluation(bench, candidate, "search").runner() as runner, task_group() as group:
        for result in wanted:
            group.create_task(play(result))
    return len(wanted), sorted(filter(None, found), key=lambda difference: (difference.episode, difference.trial))
