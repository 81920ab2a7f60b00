"""What each of the viewer's pages shows. None has a sealed episode."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from metaharness.archive.playbacks import read_playback
from metaharness.archive.store import Archive
from metaharness.archive.traces import read_trace
from metaharness.core.errors import UserError
from metaharness.core.records import Candidate, Json
from metaharness.report import views
from metaharness.report.behaviour import answer_of, input_of
from metaharness.report.conversation import parting, turns
from metaharness.report.lineage import as_tree
from metaharness.report.views import Row
from metaharness.viewer.snapshot import Snapshot

_ORDERS = ("lineage", "score", "newest")
_EVIDENCE = re.compile(r"(?:^|/)archive/candidates/(c\d+)/(?:traces/(\w+)-(\d+)\.jsonl|source/(.+)|.*)$")


@dataclass(frozen=True)
class Visit:
    """`asked` has the parts of the address, from its path and its query."""

    snapshot: Snapshot
    asked: Mapping[str, str]

    @property
    def archive(self) -> Archive:
        return self.snapshot.archive

    def number(self, name: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text := self.asked.get(name, "0")):
            raise UserError(f"`{name}` must be a whole number")
        return int(text)

    def candidate(self) -> Candidate:
        return self.archive.find(self.asked["candidate"])

    def page(self, rows: Sequence[Json], size: int = 200) -> Row:
        start = self.number("start")
        kept = {name: self.asked[name] for name in ("order", "trial", "path", "name", "trace") if name in self.asked}

        def link(to: int) -> str:
            return "?" + urlencode(kept | {"start": max(0, to)})

        return {
            "rows": rows[start : start + size],
            "count": len(rows),
            "first": start + 1,
            "last": min(start + size, len(rows)),
            "before": link(start - size) if start else "",
            "after": link(start + size) if start + size < len(rows) else "",
        }


def home(visit: Visit) -> Row:
    return {"live": True, "sections": visit.snapshot.sections}


def candidates(visit: Visit) -> Row:
    order, tree = visit.asked.get("order", _ORDERS[0]), as_tree(visit.snapshot.candidates)
    if order == "score" and tree:
        sign = visit.archive.scale.sign
        tree.sort(key=lambda entry: (entry[1]["score"] is None, -sign * (entry[1]["score"] or 0)))
    elif order == "newest":
        tree.sort(key=lambda entry: -int(entry[1]["id"][1:]))
    rows = [(stem * (order == "lineage"), row) for stem, row in tree]
    return {"live": True, "order": order, "orders": _ORDERS, "page": visit.page(rows)}


def candidate(visit: Visit) -> Row:
    archive, found = visit.archive, visit.candidate()
    runs = [*archive.results(found, "search").values(), *archive.results(found, "train").values()]
    runs.sort(key=lambda run: (run.split == "train", run.status == "ok", archive.scale.sign * (run.score or 0)))
    page = visit.page(runs)
    page["rows"] = [(run, input_of(archive, run), answer_of(run)) for run in page["rows"]]
    return {"live": True, "row": views.details(archive, found, unseal=False), "page": page}


def source(visit: Visit) -> Row:
    found, path = visit.candidate(), visit.asked.get("path", "")
    if (file := visit.archive.source(found).get(path)) is None:
        raise UserError(f"{found.name} has no file {path!r}")
    text = f"[{len(file.data):,} bytes that are not text]" if b"\0" in file.data else file.data.decode(errors="replace")
    return {"row": found, "path": path, "page": visit.page(text.replace("\r\n", "\n").split("\n"), 5000)}


def trace(visit: Visit) -> Row:
    archive, found = visit.archive, visit.candidate()
    run = views.find_run(archive, found, visit.asked["episode"], visit.number("trial"), unseal=False)
    others = [*(archive.candidates[parent] for parent in found.parents), archive.seed, archive.promoted or archive.best]
    rivals = [c.id for c in others if c and c != found and (run.episode, run.trial) in archive.results(c, run.split)]
    page = visit.page(turns(archive.trace(run)))
    return {"row": found, "result": run, "name": run.episode, "rivals": list(dict.fromkeys(rivals)), "page": page}


def playback(visit: Visit) -> Row:
    archive, found = visit.archive, visit.candidate()
    run = views.find_run(archive, found, visit.asked["episode"], visit.number("trial"), unseal=False)
    head, *frames = (json.loads(line) | {"data": None} for line in read_playback(archive.layout, run).splitlines())
    return {"row": found, "result": run, "playback": json.dumps(head | {"frames": frames})}


def imported(visit: Visit) -> Row:
    name, wanted = visit.asked.get("name", ""), visit.asked.get("trace", "")
    if not any(record.name == name and wanted in record.traces for record in visit.archive.imports):
        raise UserError("there is no such imported trace")
    events = read_trace(visit.archive.layout.imported_trace(name, wanted))
    return {"result": None, "name": f"{name}: {wanted}", "page": visit.page(turns(events))}


def compare(visit: Visit) -> Row:
    archive, asked = visit.archive, visit.asked
    usual = [archive.seed, archive.promoted or archive.best] if archive.studies else [None, None]
    a, b = (asked.get(side) or (other.id if other else "") for side, other in zip("ab", usual, strict=True))
    shown: Row = {"a": a, "b": b, "known": archive.in_study(), "change": None, "traces": None}
    if not (a and b):
        return shown
    pair = archive.find(a), archive.find(b)
    shown["change"] = views.difference(archive, *pair)
    if "episode" in asked:
        traces = views.alignment(archive, *pair, asked["episode"], visit.number("trial"), unseal=False)
        rests = {side: turns(traces[side], traces["shared"]) for side in "ab"}
        shown |= {"traces": traces, "shared": turns(traces["shared"]), "parting": parting(traces), "rests": rests}
    return shown


def iterations(visit: Visit) -> Row:
    archive, made = visit.archive, defaultdict(list)
    for one in archive.candidates.values():
        made[one.iteration].append(one)
    begun = {int(path.stem) for path in archive.layout.transcript(0).parent.glob("*.jsonl") if path.stem.isdecimal()}
    return {
        "live": True,
        "page": visit.page(archive.iterations[::-1]),
        "made": made,
        "unfinished": sorted(begun - {iteration.number for iteration in archive.iterations}),
        "imports": archive.imports,
    }


def _link_to(path: str) -> str:
    if not (found := _EVIDENCE.search(path)):
        return ""
    name, episode, trial, file = found.groups()
    if file:
        return f"/source/{name}?{urlencode({'path': file})}"
    return f"/candidates/{name}" + (f"/{episode}?trial={trial}" if episode else "")


def iteration(visit: Visit) -> Row:
    archive, number = visit.archive, visit.number("number")
    record = next((iteration for iteration in archive.iterations if iteration.number == number), None)
    path = archive.layout.transcript(number)
    if not (record or path.exists()):
        raise UserError(f"there is no iteration {number}")
    return {
        "live": record is None,
        "number": number,
        "iteration": record,
        "made": [one for one in archive.candidates.values() if one.iteration == number],
        "files": [(name, _link_to(name)) for name in (record.files_read if record else [])],
        "page": visit.page(turns(read_trace(path)) if path.exists() else []),
    }
