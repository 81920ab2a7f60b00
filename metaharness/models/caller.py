"""One user of the gateway, such as a run of an episode or a proposer's iteration, and the replies that it may reuse."""

import asyncio
import hashlib
import json
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from metaharness.archive.replies import Replies
from metaharness.models.base import Answer, Reply, Thread
from metaharness.records import SEALED, Cost, Json, Record, Role


class Delivery(Record):
    """What an attempt brings. A program's call also has the provider's own `answer`, and the `ids` in it."""

    reply: Reply
    answer: Answer | None = None
    ids: dict[str, int] = {}


class Receipt(Record):
    """A delivery that is paid for. `waited` is the part of `seconds` that no other call of its caller overlapped."""

    delivery: Delivery
    cost: Cost
    seconds: float
    waited: float
    charge: int | None


@dataclass
class Caller:
    """Callers with the same `scope` share `replies`: the nth time that each makes a request, it gets the same one.

    `episode` keeps two episodes from sharing what may be a sample.
    `patience` is the longest that an attempt may take. `unbroken` holds a stream back to its end, so that it can be
    retried unseen. `anew` asks the model again, whatever is kept. `hindered` are the tasks whose calls met a fault.
    """

    role: Role
    replies: Replies | None = None
    scope: Json = None
    episode: str = ""
    patience: float = math.inf
    unbroken: bool = False
    anew: bool = False
    thread: Thread = field(default_factory=Thread)
    hindered: set[asyncio.Task[Json] | None] = field(default_factory=set)
    _asked: Counter[str] = field(default_factory=Counter)
    _busy_until: float = 0.0

    def key(self, request: Json, temperature: float | None) -> str:
        """The tests take sealed episodes as independent, so there the default temperature counts as sampling."""
        is_shared = temperature == 0 or (temperature is None and self.role not in SEALED)
        gist = hashlib.sha256(json.dumps([self.scope, is_shared or self.episode, request]).encode()).hexdigest()[:32]
        self._asked[gist] += 1
        return f"{gist}-{self._asked[gist]}"

    def kept(self, key: str) -> Receipt | None:
        found = self.replies.get(key) if self.replies and not self.anew else None
        return Receipt.model_validate_json(found) if found else None

    @asynccontextmanager
    async def alone_with(self, key: str) -> AsyncIterator[None]:
        """Wait for an identical call that is under way. If it fails, the next in line makes its own."""
        under_way = self.replies.under_way if self.replies else {}
        while other := under_way.get(key):
            self.hindered.add(asyncio.current_task())
            await other.wait()
        under_way[key] = asyncio.Event()
        try:
            yield
        finally:
            under_way.pop(key).set()

    def keep(self, key: str, receipt: Receipt) -> None:
        if self.replies:
            self.replies.put(key, receipt.model_dump_json())

    def waited(self, seconds: float) -> float:
        """Of the last `seconds`, those that are not counted yet."""
        before, self._busy_until = self._busy_until, time.monotonic()
        return min(seconds, self._busy_until - before)
