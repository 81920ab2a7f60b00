"""What a page's function is given, and what it returns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import urlencode

from metaharness.archive.lookup import find_candidate
from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.records import Candidate
from metaharness.viewer.snapshot import Snapshot

T = TypeVar("T")

# The query parameters that links to the previous and the next page must keep.
_KEPT_PARAMETERS = ("order", "trial", "path", "name", "trace")


@dataclass(frozen=True)
class Page:
    """A template in templates/pages/, and the values to fill it with."""

    template: str
    values: Mapping[str, object]
    is_live: bool = False  # whether the browser reloads its content when the archive changes


@dataclass(frozen=True)
class Pagination(Generic[T]):
    """The part of a long list that one page shows."""

    items: Sequence[T]
    total: int  # the length of the whole list
    first: int  # `first` and `last` are the positions of `items` in the whole list, counted from 1
    last: int
    previous_link: str | None
    next_link: str | None


@dataclass(frozen=True)
class PageRequest:
    """A request for a page. `parameters` come from the path and the query of its address."""

    snapshot: Snapshot
    parameters: Mapping[str, str]

    @property
    def archive(self) -> Archive:
        return self.snapshot.archive

    def number(self, name: str) -> int:
        """Return a parameter that is a whole number, or 0 if it is absent."""
        text = self.parameters.get(name, "0")
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise UserError(f"`{name}` must be a whole number")
        return int(text)

    def candidate(self) -> Candidate:
        """Return the candidate that the path names."""
        return find_candidate(self.archive, self.parameters["candidate"])

    def paginate(self, items: Sequence[T], size: int = 200) -> Pagination[T]:
        """Return up to `size` items, beginning at the parameter `start`."""
        start = self.number("start")
        end = start + size
        return Pagination(
            items=items[start:end],
            total=len(items),
            first=start + 1,
            last=min(end, len(items)),
            previous_link=self._link_to(max(0, start - size)) if start else None,
            next_link=self._link_to(end) if end < len(items) else None,
        )

    def _link_to(self, start: int) -> str:
        kept = {name: self.parameters[name] for name in _KEPT_PARAMETERS if name in self.parameters}
        return "?" + urlencode(kept | {"start": start})
