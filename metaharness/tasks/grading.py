"""Runs a `command` task's grader, and reads a score from how it ended."""

import asyncio
import json
import math
import re
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from metaharness.core.config import TaskConfig
from metaharness.core.errors import HarnessError
from metaharness.core.records import Finding, Json, Record, storable
from metaharness.core.trees import Tree
from metaharness.sandboxes.base import Launch, Sandbox
from metaharness.sandboxes.channel import Done, Failure, connect
from metaharness.sandboxes.files import packed
from metaharness.tasks.base import Grade, GradingError

_CANNOT_RUN = (126, 127)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_MEANT_AS_SCORE = re.compile(r"(score|accuracy|reward)\W*[:=]\s*[-+.\d]|^\s*[\d.]+\s*(%|/\s*\d+)\s*$", re.IGNORECASE)


class _Ended(Record):
    status: int
    stdout: str
    stderr: str
    withheld: list[str]


async def run_grader(
    sandbox: Sandbox,
    config: TaskConfig,
    trees: tuple[Tree, Tree, Tree],
    given: dict[str, str],
    findings: list[Finding],
    details: dict[str, Json],
) -> Grade:
    """`trees` are the grader's own files, the episode's as the harness left them, and those that it added."""
    limits = sandbox.config
    files = dict(zip(("own", "kept", "added"), map(packed, trees), strict=True))
    arguments = {"command": config.command, "given": given, "keep": limits.output, **files}
    async with connect(sandbox, Launch("grader")) as channel:
        try:
            async with asyncio.timeout(limits.setup_timeout):
                with channel.job("grade", arguments, fork=False) as job:
                    while not isinstance(message := await job.receive(), Done):
                        if isinstance(message, Failure):
                            raise HarnessError(f"the grader failed on this answer: {message.message}")
            ended = _Ended.model_validate(message.value)
        except (TimeoutError, ValidationError):
            raise HarnessError("the grader did not finish on this answer") from None
    shadowing = [f"{name} would shadow a module, and was withheld from the grader" for name in ended.withheld[:20]]
    findings = findings + [Finding(kind="test_hook", detail=detail[:500]) for detail in shadowing]
    details = details | {"output": (ended.stdout + ended.stderr), "exit_status": ended.status}
    worst = Grade(config.scale.failure, details=details, findings=findings)
    try:
        return _scored(ended, config, worst)
    except ValueError as error:
        raise GradingError(f"the grader {error}", worst) from None


def _printed(stdout: str) -> dict[str, Json] | None:
    """The number or the JSON object that the output ends with."""
    lines = stdout.strip().split("\n")
    if _NUMBER.fullmatch(last := lines[-1].strip()):
        return {"score": float(last)}
    start = max((index for index, line in enumerate(lines) if line.startswith("{")), default=len(lines))
    with suppress(ValueError, RecursionError):
        return dict(json.loads("\n".join(lines[start:])))
    return None


def _scored(ended: _Ended, config: TaskConfig, worst: Grade) -> Grade:
    scale = config.scale
    said = ended.stderr.strip().rpartition("\n")[2][-300:]
    absent = re.search(r"(?:^|: )(\./\S+): ", said)  # such as ./solution.sh, which is the harness's to make
    if ended.status in _CANNOT_RUN and not (absent and absent[1] not in " ".join(config.command).split()[:3]):
        raise ValueError(f"cannot be run: {said}. Its sandbox has the files that `command` and `files` name.")
    printed = {} if config.score == "status" else _printed(ended.stdout) or {}
    meant = config.score == "auto" and _MEANT_AS_SCORE.search(ended.stdout.strip().rpartition("\n")[2])
    try:
        numbers = {name: float(value) for name, value in printed.items() if isinstance(value, int | float)}
        others = storable({name: value for name, value in printed.items() if name not in numbers}, depth=8)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"printed JSON that cannot be used: {error}") from None
    if ended.status and config.score != "output":
        numbers["score"] = scale.failure
    elif "score" not in numbers and (config.score == "output" or printed or meant or scale.best is None):
        fix = 'End its output with a number or with JSON that has a "score", or set score = "status" under [task].'
        raise ValueError(f"printed no score. {fix}")
    if unusable := [name for name, number in numbers.items() if not math.isfinite(number)]:
        raise ValueError(f"gave a {unusable[0]} that is not a finite number")
    score = numbers.pop("score", scale.best or 0.0)
    if outside := scale.outside(score):
        fix = 'Under [task], set score_range = [lowest, highest], or score = "status" to go by the exit status alone.'
        raise ValueError(f"printed {outside}. {fix}")
    others = {name: value for name, value in others.items() if name not in ("score", "seq")}
    return replace(worst, score=score, metrics=numbers, details=others | worst.details)
