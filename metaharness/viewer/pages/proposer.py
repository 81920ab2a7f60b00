"""The pages about the proposer: its iterations with their transcripts, and the traces that were imported for it."""

import re
from collections import defaultdict
from urllib.parse import urlencode

from metaharness.archive.traces import read_trace
from metaharness.core.errors import UserError
from metaharness.report.renderers.conversation import turns
from metaharness.viewer.pages.base import Page, PageRequest

# The path of a candidate's file in the proposer's workspace.
_CANDIDATE_FILE = re.compile(r"(?:^|/)archive/candidates/(?P<candidate>c\d+)/(?P<rest>.*)$")
_TRACE_FILE = re.compile(r"traces/(?P<episode>\w+)-(?P<trial>\d+)\.jsonl")
_SOURCE_FILE = re.compile(r"source/(?P<path>.+)")


def list_page(request: PageRequest) -> Page:
    archive = request.archive
    candidates_by_iteration = defaultdict(list)
    for candidate in archive.candidates.values():
        candidates_by_iteration[candidate.iteration].append(candidate)

    # An iteration has a transcript from its start, but has a record only once it has finished.
    transcripts = archive.layout.transcript(0).parent.glob("*.jsonl")
    started = {int(path.stem) for path in transcripts if path.stem.isdecimal()}
    finished = {iteration.number for iteration in archive.iterations}
    values = {
        "page": request.paginate(archive.iterations[::-1]),
        "candidates_by_iteration": candidates_by_iteration,
        "unfinished": sorted(started - finished),
        "imports": archive.imports,
    }
    return Page("iterations.html", values, is_live=True)


def iteration_page(request: PageRequest) -> Page:
    archive = request.archive
    number = request.number("number")
    record = next((iteration for iteration in archive.iterations if iteration.number == number), None)
    transcript = archive.layout.transcript(number)
    if record is None and not transcript.exists():
        raise UserError(f"there is no iteration {number}")
    files_read = record.files_read if record else []
    events = read_trace(transcript) if transcript.exists() else []
    values = {
        "number": number,
        "iteration": record,
        "candidates": [candidate for candidate in archive.candidates.values() if candidate.iteration == number],
        "files_read": [(path, _link_to_file(path)) for path in files_read],
        "page": request.paginate(turns(events)),
    }
    return Page("iteration.html", values, is_live=record is None)


def _link_to_file(workspace_path: str) -> str | None:
    """Return the address of the page that shows a file which the proposer read, if there is such a page."""
    match = _CANDIDATE_FILE.search(workspace_path)
    if match is None:
        return None
    candidate = match["candidate"]
    if source := _SOURCE_FILE.fullmatch(match["rest"]):
        return f"/source/{candidate}?{urlencode({'path': source['path']})}"
    if trace := _TRACE_FILE.fullmatch(match["rest"]):
        return f"/candidates/{candidate}/{trace['episode']}?trial={trace['trial']}"
    return f"/candidates/{candidate}"


def imported_trace_page(request: PageRequest) -> Page:
    archive = request.archive
    import_name = request.parameters.get("name", "")
    trace_name = request.parameters.get("trace", "")
    # The two names become a path, so they must be on record.
    if not any(record.name == import_name and trace_name in record.traces for record in archive.imports):
        raise UserError("there is no such imported trace")
    events = read_trace(archive.layout.imported_trace(import_name, trace_name))
    values = {"run": None, "name": f"{import_name}: {trace_name}", "page": request.paginate(turns(events))}
    return Page("trace.html", values)
