"""Ties each `metaharness.Container` to the episode whose `World` made it.

This is a separate module so that a Python task which makes no container does not load Docker's SDK.
"""

from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class EpisodeResources:
    """What an episode gives to the containers that are made during it."""

    # The sandbox's image, if it has one. A container that names no image uses this one.
    image: str | None
    # Each container registers its removal here. The task closes the stack when the episode ends.
    cleanup: ExitStack = field(default_factory=ExitStack)
    container_count: int = 0


CURRENT_EPISODE: ContextVar[EpisodeResources | None] = ContextVar("current_episode", default=None)
