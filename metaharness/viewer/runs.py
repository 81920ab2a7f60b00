"""The pages of open-ended runs."""

import json
from array import array
from datetime import UTC, datetime

from metaharness.archive.runs import RunFolder
from metaharness.core.errors import UserError
from metaharness.report.conversation import turns
from metaharness.report.views import Row
from metaharness.viewer.pages import Visit

_EVENTS_A_PAGE = 60


def _folder(visit: Visit) -> RunFolder:
    folder = RunFolder.named(visit.archive.layout, visit.asked["run"])
    if not folder.trace.path.exists():
        raise UserError(f"there is no run {folder.path.name!r}")
    return folder


def listing(visit: Visit) -> Row:
    rows = [
        {
            "name": trace.parent.name,
            "changed": datetime.fromtimestamp(trace.stat().st_mtime, UTC),
            "has_playback": RunFolder(trace.parent).playback.exists(),
        }
        for trace in sorted(visit.archive.layout.runs.glob("*/trace.jsonl"))
    ]
    return {"live": True, "rows": rows}


def trace(visit: Visit) -> Row:
    folder = _folder(visit)
    page = visit.page(array("q", (offset for offset, _ in folder.trace.lines())), _EVENTS_A_PAGE)
    events = [{key: value for key, value in one.root.items() if key != "at"} for one in folder.trace.at(page["rows"])]
    return {
        "live": not page["after"],
        "name": folder.path.name,
        "has_playback": folder.playback.exists(),
        "latest": max(0, page["count"] - _EVENTS_A_PAGE),
        "page": page | {"rows": turns(events)},
    }


def playback(visit: Visit) -> Row:
    folder = _folder(visit)
    try:
        head, *frames = (json.loads(line) | {"data": None} for line in folder.playback.read_bytes().splitlines())
    except (FileNotFoundError, ValueError, TypeError):
        raise UserError(f"the world of the run {folder.path.name!r} has written no whole playback") from None
    return {"result": None, "name": folder.path.name, "playback": json.dumps(head | {"frames": frames})}
