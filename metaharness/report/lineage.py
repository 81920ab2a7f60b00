"""Candidates as a tree, each under its first parent."""

from collections import defaultdict
from collections.abc import Sequence

from metaharness.report.views import Row

_DEEPEST = 10  # levels that are drawn; a line of descent can be a thousand long


def as_tree(rows: Sequence[Row]) -> list[tuple[str, Row]]:
    """Each row with the branches that are drawn before it. It gains `depth`, and `change` from its first parent."""
    known, children = {row["id"]: row for row in rows}, defaultdict(list)
    for row in rows:
        children[next((parent for parent in row["parents"] if parent in known), None)].append(row)
    found = []
    stack: list[tuple[Row, Row | None, tuple[bool, ...]]] = [(row, None, ()) for row in reversed(children[None])]
    while stack:
        row, parent, lasts = stack.pop()
        stems = ["   " if is_last else "│  " for is_last in lasts[-_DEEPEST:-1]]
        stems += ["└─ " if is_last else "├─ " for is_last in lasts[-1:]]
        scores = row["score"], parent and parent["score"]
        change = None if None in scores else scores[0] - scores[1]
        found.append(("… " * (len(lasts) > _DEEPEST) + "".join(stems), row | {"depth": len(lasts), "change": change}))
        own = children[row["id"]]
        stack += [(child, row, (*lasts, child is own[-1])) for child in reversed(own)]
    return found
