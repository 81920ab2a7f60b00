"""One user of the gateway, such as one run of an episode, and the cached replies that it may reuse."""

import asyncio
import hashlib
import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pydantic import ConfigDict, Field

from metaharness.archive.storage.reply_cache import ReplyCache
from metaharness.core.records import SEALED, Cost, Json, Record, Role
from metaharness.models.base import ConversationState, HttpResponse, Reply

_Task = asyncio.Task[Json] | None  # What asyncio.current_task returns.
_HASHED_CHUNK = 8192


class _CachedRecord(Record):
    """A record in the reply cache. An alias is the name under which a field is stored."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class ProviderResponse(_CachedRecord):
    """What one successful attempt returns.

    A forwarded request also has the provider's whole `http_response`, and the `ids` by which later requests may refer
    to it, with the tokens that each id stands for.
    """

    reply: Reply
    http_response: HttpResponse | None = Field(default=None, validation_alias="answer", serialization_alias="answer")
    ids: dict[str, int] = {}


class BilledResponse(_CachedRecord):
    """A response that has been paid for. `charge` is the id of its entry in the budget's journal."""

    response: ProviderResponse = Field(validation_alias="delivery", serialization_alias="delivery")
    cost: Cost
    seconds: float
    charge: int | None


class _TextHash:
    """Hashes a text as JSON writes it, without going over what it shares with the start of the text before."""

    def __init__(self) -> None:
        self._opening = ""
        self._chunks: list[tuple[str, hashlib._Hash]] = []  # Each has the hash of everything up to its end.

    def of(self, opening: str, text: str) -> "hashlib._Hash":
        """Return the running hash of `opening`, and then of the text's JSON without its quotes."""
        running = hashlib.sha256(opening.encode())
        chunks = []
        offset = 0
        for chunk, chunk_hash in self._chunks if opening == self._opening else ():
            if not text.startswith(chunk, offset):
                break
            chunks.append((chunk, chunk_hash))
            running = chunk_hash
            offset += len(chunk)
        for start in range(offset, len(text), _HASHED_CHUNK):
            chunk = text[start : start + _HASHED_CHUNK]
            running = running.copy()
            running.update(json.dumps(chunk)[1:-1].encode())
            chunks.append((chunk, running))
        self._opening = opening
        self._chunks = chunks
        return running.copy()


@dataclass
class Caller:
    """One user of the gateway: one run of an episode, one iteration of a proposer, or one grading by a judge."""

    role: Role
    """Whose share of the budget pays."""

    replies: ReplyCache | None = None
    """The reply cache. Without one, every call goes to the model."""

    scope: Json = None
    """Callers with the same scope share replies: the nth time that each makes a request, it gets the same reply."""

    episode: str = ""
    """Keeps two episodes from sharing a reply that may be a random sample."""

    former_episode: str = ""
    """What `episode` was up to archive format 4, when it also hashed the target. Replies under it are still found."""

    timeout: float = math.inf
    """The longest that one attempt may take, in seconds."""

    buffer_streams: bool = False
    """Hold each stream back until it ends, so that a broken one can be retried without the program noticing."""

    ignore_cache: bool = False
    """Ask the model again even if a reply is cached."""

    cached_only: bool = False
    """Send nothing. A call that has no cached reply raises `NotCachedError`."""

    keyed: bool = True
    """Give calls cache keys. An endless run turns this off, because counting its requests would take ever more room."""

    conversation: ConversationState = field(default_factory=ConversationState)

    delayed_tasks: set[_Task] = field(default_factory=set, init=False)
    """The asyncio tasks whose calls were held up by a provider's fault."""

    backoff_seconds: float = field(default=0.0, init=False)
    """How long this caller has waited between retries."""

    skipped_seconds: float = field(default=0.0, init=False)
    """How far the caller's own clock is ahead of real time. A cached reply counts as taking the time it once took."""

    _delayed_by_leader: dict[_Task, Callable[[], bool]] = field(default_factory=dict, init=False)
    _request_counts: Counter[str] = field(default_factory=Counter, init=False)
    _former_keys: dict[str, str] = field(default_factory=dict, init=False)
    _text_hashes: dict[Json, _TextHash] = field(default_factory=lambda: defaultdict(_TextHash), init=False)
    _busy_until: float = field(default=0.0, init=False)

    def key(self, request: Json, temperature: float | None) -> str:
        """Return the cache key of this caller's next call. A repeat of a request gets a new key.

        Episodes share the reply to a request at temperature 0 or at the default temperature. In a sealed split the
        default counts as sampling, because the statistical tests take those episodes as independent.
        """
        if not self.keyed:
            return ""
        is_shared = temperature == 0 or (temperature is None and self.role not in SEALED)
        request_hash = self._hash(True if is_shared else self.episode, request)
        self._request_counts[request_hash] += 1
        count = self._request_counts[request_hash]
        key = f"{request_hash}-{count}"
        if self.former_episode and not is_shared:
            self._former_keys[key] = f"{self._hash(self.former_episode, request)}-{count}"
        return key

    def _hash(self, owner: Json, request: Json) -> str:
        match request:
            case [model, str(text)] if len(text) > _HASHED_CHUNK:
                opening = json.dumps([self.scope, owner, [model, ""]]).removesuffix('"]]')
                running = self._text_hashes[owner].of(opening, text)
                running.update(b'"]]')
            case _:
                running = hashlib.sha256(json.dumps([self.scope, owner, request]).encode())
        return running.hexdigest()[:32]

    def cached_response(self, key: str) -> BilledResponse | None:
        """Return the response that was paid for under this key, if there is one."""
        if self.replies is None or self.ignore_cache:
            return None
        stored = self.replies.get(key)
        if stored is None and key in self._former_keys:
            stored = self.replies.get(self._former_keys[key])
        return BilledResponse.model_validate_json(stored) if stored else None

    def cache_response(self, key: str, billed: BilledResponse) -> None:
        if self.replies:
            self.replies.put(key, billed.model_dump_json())

    @asynccontextmanager
    async def exclusive(self, key: str) -> AsyncIterator[bool]:
        """Let one call with this key run at a time, and yield whether this call had to wait.

        The call that runs first is the leader. The others then find its reply in the cache or, if it failed, make
        their own attempt.
        """
        in_flight = self.replies.in_flight if self.replies else {}
        task = asyncio.current_task()
        has_waited = key in in_flight
        while key in in_flight:
            leader_finished, leader_was_delayed = in_flight[key]
            self._delayed_by_leader[task] = leader_was_delayed
            await leader_finished.wait()
        finished = asyncio.Event()
        in_flight[key] = (finished, lambda: task in self.delayed_tasks)
        try:
            yield has_waited
        finally:
            del in_flight[key]
            finished.set()

    def mark_delayed(self) -> None:
        """Note that a provider's fault has held up the current task's call."""
        self.delayed_tasks.add(asyncio.current_task())

    def was_delayed(self, task: asyncio.Task[Json]) -> bool:
        """Say whether a provider's fault held up this task's call, or the identical call that it waited for."""
        if task in self.delayed_tasks:
            return True
        return task in self._delayed_by_leader and self._delayed_by_leader[task]()

    def forget_finished_tasks(self) -> None:
        """Drop the tasks that have ended from `delayed_tasks`, so that an endless run does not grow."""
        self.delayed_tasks -= {task for task in self.delayed_tasks if task and task.done()}

    def count_wait(self, end: float, seconds: float) -> float:
        """Note a call that took `seconds` and ended at `end` on the caller's own clock.

        Return the part of those seconds that no earlier call overlapped, so that parallel calls count once.
        """
        self.skipped_seconds = max(self.skipped_seconds, end - time.monotonic())
        counted_until = self._busy_until
        self._busy_until = max(counted_until, end)
        return min(seconds, self._busy_until - counted_until)
