"""One user of the gateway, such as a run of an episode or a proposer's iteration, and the replies that it may reuse."""

import asyncio
import hashlib
import json
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from metaharness.archive.replies import Replies
from metaharness.core.records import SEALED, Cost, Json, Record, Role
from metaharness.models.base import Answer, Reply, Thread


class ProviderResponse(Record):
    """What an attempt brings. A program's call also has the provider's own `answer`, and the `ids` in it."""

    reply: Reply
    answer: Answer | None = None
    ids: dict[str, int] = {}


class BilledResponse(Record):
    """A delivery that is paid for."""

    delivery: ProviderResponse
    cost: Cost
    seconds: float
    charge: int | None


@dataclass
class Caller:
    """Callers with the same `scope` share `replies`: the nth time that each makes a request, it gets the same one.

    `episode` keeps two episodes from sharing what may be a sample. Up to format 4 its replies were kept under
    `former_episode`, which hashed the target too, so that a mended label was paid for again.
    `patience` is the longest that an attempt may take. `unbroken` holds a stream back to its end, so that it can be
    retried unseen. `anew` asks the model again, whatever is kept. `hindered` are the tasks whose calls met a fault.
    `skipped` is how far reused replies have put the caller's own time ahead of real time.
    A caller that is `judging` draws on what its `role` may spend, and is on record as the judge.
    """

    role: Role
    replies: Replies | None = None
    scope: Json = None
    episode: str = ""
    former_episode: str = ""
    patience: float = math.inf
    unbroken: bool = False
    anew: bool = False
    judging: bool = False
    thread: Thread = field(default_factory=Thread)
    hindered: set[asyncio.Task[Json] | None] = field(default_factory=set)
    backed_off: float = 0.0
    skipped: float = 0.0
    _joined: dict[asyncio.Task[Json] | None, Callable[[], bool]] = field(default_factory=dict)
    _asked: Counter[str] = field(default_factory=Counter)
    _former_keys: dict[str, str] = field(default_factory=dict)
    _busy_until: float = 0.0

    def key(self, request: Json, temperature: float | None) -> str:
        """The tests take sealed episodes as independent, so there the default temperature counts as sampling."""
        is_shared = temperature == 0 or (temperature is None and self.role not in SEALED)
        gist = self._hash(is_shared or self.episode, request)
        self._asked[gist] += 1
        key = f"{gist}-{self._asked[gist]}"
        if self.former_episode and not is_shared:
            self._former_keys[key] = f"{self._hash(self.former_episode, request)}-{self._asked[gist]}"
        return key

    def _hash(self, owner: Json, request: Json) -> str:
        return hashlib.sha256(json.dumps([self.scope, owner, request]).encode()).hexdigest()[:32]

    def kept(self, key: str) -> BilledResponse | None:
        if self.replies is None or self.anew:
            return None
        found = self.replies.get(key)
        if found is None and key in self._former_keys:
            found = self.replies.get(self._former_keys[key])
        return BilledResponse.model_validate_json(found) if found else None

    @asynccontextmanager
    async def alone_with(self, key: str) -> AsyncIterator[bool]:
        """Wait for an identical call under way, and say if there was one. If it fails, the next makes its own."""
        under_way, task = self.replies.under_way if self.replies else {}, asyncio.current_task()
        has_waited = key in under_way
        while key in under_way:
            ended, self._joined[task] = under_way[key]
            await ended.wait()
        under_way[key] = asyncio.Event(), lambda: task in self.hindered
        try:
            yield has_waited
        finally:
            under_way.pop(key)[0].set()

    def was_hindered(self, task: asyncio.Task[Json]) -> bool:
        return task in self.hindered or (task in self._joined and self._joined[task]())

    def keep(self, key: str, receipt: BilledResponse) -> None:
        if self.replies:
            self.replies.put(key, receipt.model_dump_json())

    def waited(self, end: float, seconds: float) -> float:
        """Of the `seconds` before `end`, in the caller's own time, those that are not counted yet."""
        self.skipped = max(self.skipped, end - time.monotonic())
        before, self._busy_until = self._busy_until, max(self._busy_until, end)
        return min(seconds, self._busy_until - before)
