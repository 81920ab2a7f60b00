"""Tells an outage, which must stop the search, from a candidate whose own requests keep failing."""

import asyncio
from contextlib import suppress

from metaharness.core.errors import InfrastructureError, UnavailableError
from metaharness.core.keys import concealed, project_keys
from metaharness.core.records import SEALED, Split
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.outcome import Outcome
from metaharness.models.base import RefusedRequestError, TooSlowError
from metaharness.models.caller import Caller
from metaharness.models.gateway import PROBE
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import connect
from metaharness.tasks.base import TaskUnavailableError

_SUSPICIOUS_STREAK = 4
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 60  # seconds, for an attempt at the probe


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
            await self.check(outcome.cause)

    async def check(self, cause: Exception | None = None) -> None:
        """Raises if there is an outage. Both probes sit out a short one."""
        bench = self._bench
        if isinstance(cause, TaskUnavailableError):
            raise _outage("the task's grader or world fails" if self._split in SEALED else cause.problem, bench)
        try:
            async with connect(bench.sandbox, Launch("harness")):
                if bench.gateway:
                    patience = max(_LEAST_PATIENCE, min(_MOST_PATIENCE, bench.config.sandbox.timeout))
                    with suppress(RefusedRequestError, TooSlowError):
                        await bench.gateway.call(PROBE, Caller(self._split, patience=patience))
                if bench.judge:
                    with suppress(RefusedRequestError, TooSlowError):
                        await bench.judge.call(PROBE, Caller(self._split, patience=_MOST_PATIENCE, judging=True))
        except UnavailableError as error:
            raise _outage(error.problem, bench) from error
        self._streak = 0


def _outage(cause: str, bench: Bench) -> InfrastructureError:
    fix = "Nothing was scored against it. Run the same command again when it is back."
    return InfrastructureError(f"episodes cannot be run: {concealed(cause, project_keys(bench.config))}", fix)
