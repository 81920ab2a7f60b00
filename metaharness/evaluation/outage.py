"""Tells an outage, which must stop the search, from a candidate whose own requests keep failing."""

import asyncio
from contextlib import suppress

from metaharness.errors import InfrastructureError, UnavailableError
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.outcome import Outcome
from metaharness.models.base import Message, RefusedRequestError, Request, Thread
from metaharness.records import SEALED, Split
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import connect
from metaharness.tasks.base import TaskUnavailableError

_SUSPICIOUS_STREAK = 4
_PROBE = Request(messages=[Message(role="user", content="Reply with OK.")], max_tokens=16)


class OutageWatch:
    def __init__(self, bench: Bench, split: Split) -> None:
        self._bench = bench
        self._split = split
        self._streak = 0
        self._probing = asyncio.Lock()

    async def observe(self, outcome: Outcome) -> None:
        """After several unavailable episodes in a row, try the model and the sandbox without the candidate."""
        self._streak = self._streak + 1 if outcome.status == "unavailable" else 0
        async with self._probing:  # no further episode starts meanwhile
            if self._streak < _SUSPICIOUS_STREAK:
                return
            if isinstance(outcome.cause, TaskUnavailableError):
                raise _outage("the task's own code fails" if self._split in SEALED else outcome.error)
            try:
                async with connect(self._bench.sandbox, Launch("harness")):
                    if self._bench.gateway:
                        with suppress(RefusedRequestError):
                            await self._bench.gateway.call(_PROBE, Thread(), self._split)
            except UnavailableError as error:
                raise _outage(error.problem) from error
            self._streak = 0


def _outage(cause: str) -> InfrastructureError:
    fix = "Nothing was scored against it. Run the same command again when it is back."
    return InfrastructureError(f"episodes cannot be run: {cause}", fix)
