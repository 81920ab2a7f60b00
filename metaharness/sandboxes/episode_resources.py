"""What an episode lends to the containers that its `World` makes. Apart from them, as Docker's SDK is slow to load."""

from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Lent:
    """`image` is the sandbox's, if it has one. `closing` is closed when the episode ends."""

    image: str | None
    closing: ExitStack = field(default_factory=ExitStack)
    containers: int = 0


LENT: ContextVar[Lent | None] = ContextVar("lent", default=None)
