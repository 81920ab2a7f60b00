"""The metered way in which a grader calls its model."""

from collections.abc import Callable
from dataclasses import dataclass

from metaharness.archive.storage.reply_cache import ReplyCache
from metaharness.core.records import Role
from metaharness.models.base import Reply, Request
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway


@dataclass(frozen=True)
class MeteredGraderModel:
    """The `GraderModel` for one episode.

    Its calls draw on what `role` may spend, and are on record under the role `judge`. `replies` is that role's cache.
    """

    gateway: Gateway
    replies: ReplyCache
    role: Role
    episode_id: str

    async def complete(self, request: Request, *, is_usable: Callable[[Reply], bool]) -> Reply:
        # A caller numbers its repeats of a request. Each call has a new caller, so that a retry has the same cache key.
        caller = Caller(self.role, self.replies, scope="judge", episode=self.episode_id, judging=True)
        call = await self.gateway.call(request, caller)
        if not is_usable(call.reply):
            self.replies.put(call.key, "")  # An empty entry counts as no entry.
        return call.reply
