"""Runs a grader's function in `worker.py`, for work on which an answer could spend any amount of time or memory."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from metaharness.core.errors import HarnessError, InfrastructureError
from metaharness.core.records import Json

logger = logging.getLogger(__name__)

_WORKER = Path(__file__).with_name("worker.py")
_REPLY_SECONDS = 300  # The worker limits its own processor time, so only a stuck worker takes this long.


class GraderProcess:
    """Calls one of the functions that `worker.LOADERS` lists. Each call runs in a fork of its own, with limits.

    The worker starts at the first call, and ends when this object is collected or the program exits.
    """

    def __init__(self, function: str, *, grader_name: str) -> None:
        self._function = function
        self._grader_name = grader_name
        self._worker: subprocess.Popen[bytes] | None = None
        self._thread = ThreadPoolExecutor(1)  # The worker takes one call at a time.

    async def call(self, *arguments: str) -> Json:
        """Return the function's result. Raise HarnessError if these arguments took it beyond its limits."""
        reply = await asyncio.wrap_future(self._thread.submit(self._exchange, arguments))
        if "value" not in reply:
            raise HarnessError("the grader ran out of time or memory on this answer")
        return reply["value"]

    def _exchange(self, arguments: tuple[str, ...]) -> dict[str, Json]:
        """Send the worker one line, and wait for its one line in reply."""
        if self._worker is None or self._worker.poll() is not None:
            self._worker = self._start_worker()
        worker = self._worker
        assert worker.stdin and worker.stdout
        watchdog = threading.Timer(_REPLY_SECONDS, _kill, [worker])
        watchdog.daemon = True
        watchdog.start()
        try:
            worker.stdin.write(json.dumps(arguments).encode() + b"\n")
            worker.stdin.flush()
            return dict(json.loads(worker.stdout.readline()))
        except (OSError, ValueError):
            _kill_and_wait(worker)
            fix = "No harness lost a score because of this. Run the same command again."
            raise InfrastructureError(f"the {self._grader_name} grader's process has ended", fix) from None
        finally:
            watchdog.cancel()

    def _start_worker(self) -> "subprocess.Popen[bytes]":
        worker = subprocess.Popen(
            [sys.executable, "-P", str(_WORKER), self._function],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "0"},
            start_new_session=True,
        )
        weakref.finalize(self, _kill_and_wait, worker)
        logger.debug("Started process %d for the %s grader", worker.pid, self._grader_name)
        return worker


def _kill(worker: "subprocess.Popen[bytes]") -> None:
    """Kill the worker and its fork, which holds the same pipes."""
    if worker.returncode is None:
        with suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)


def _kill_and_wait(worker: "subprocess.Popen[bytes]") -> None:
    _kill(worker)
    with suppress(OSError):
        worker.__exit__(None, None, None)  # This closes the pipes, and waits for the process.
