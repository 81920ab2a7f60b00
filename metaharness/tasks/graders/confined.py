"""Graders on which an answer could spend any time or memory. Each answer gets a process of its own, with limits."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.errors import HarnessError, InfrastructureError
from metaharness.core.records import Json, as_text, digest
from metaharness.tasks.graders.base import Grader, text_of
from metaharness.tasks.graders.plain import answer_key

_WORKER = Path(__file__).with_name("worker.py")
_REPLY_SECONDS = 300  # the worker limits processor time, so only one that is stuck takes this long


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """Kills the worker and its fork, which holds the same pipes."""
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _end(process: "subprocess.Popen[bytes]") -> None:
    _kill(process)
    with suppress(OSError):
        process.__exit__(None, None, None)


class _Confined(Grader):
    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = ThreadPoolExecutor(1)  # the worker takes one question at a time

    async def ask(self, *arguments: str) -> Json:
        reply = await asyncio.wrap_future(self._thread.submit(self._ask, arguments))
        if "value" not in reply:
            raise HarnessError("the grader ran out of time or memory on this answer")
        return reply["value"]

    def _ask(self, arguments: tuple[str, ...]) -> dict[str, Json]:
        if self._process is None or self._process.poll() is not None:
            command = [sys.executable, "-P", str(_WORKER), self.config.grader]
            variables = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "0"}
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, start_new_session=True)
            weakref.finalize(self, _end, self._process)
        assert self._process.stdin and self._process.stdout
        watchdog = threading.Timer(_REPLY_SECONDS, _kill, [self._process])
        watchdog.daemon = True
        watchdog.start()
        try:
            self._process.stdin.write(json.dumps(arguments).encode() + b"\n")
            self._process.stdin.flush()
            return dict(json.loads(self._process.stdout.readline()))
        except (OSError, ValueError):
            _end(self._process)
            fix = "Nothing was scored against it. Run the same command again."
            raise InfrastructureError(f"the {self.config.grader} grader's process has ended", fix) from None
        finally:
            watchdog.cancel()


class Regex(_Confined):
    @property
    def description(self) -> str:
        if self.config.pattern is None:
            return "The target is a regular expression. The answer scores 1 if that is found in it, and 0 otherwise."
        return (
            f"The last match of the regular expression `{self.config.pattern}` is taken from the answer, or its first "
            "group if it has one. That scores 1 if it equals the target, case and spacing aside, and 0 otherwise."
        )

    def objection(self, target: Json) -> str:
        try:
            re.compile(self.config.pattern or as_text(target))
        except (re.error, OverflowError, RecursionError) as error:
            return f"is not a regular expression: {error}"
        return ""

    async def score(self, answer: Json, target: Json) -> float:
        found = await self.ask(self.config.pattern or as_text(target), text_of(answer))
        return found is not None and (self.config.pattern is None or answer_key(found) == answer_key(target))


class Mathematics(_Confined):
    description = (
        "The answer scores 1 if its final result is mathematically equal to the target's, and 0 otherwise. The result "
        "is what follows the last `####`, or else what is in `\\boxed{}`, is called the answer, or comes last."
    )

    @property
    def settings_identity(self) -> str:
        return digest(super().settings_identity, version("math-verify"))

    async def score(self, answer: Json, target: Json) -> float:
        return bool(await self.ask(as_text(target), text_of(answer)))
