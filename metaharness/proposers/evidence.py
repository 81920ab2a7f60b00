"""The archive for a proposer that may not read traces: sources and scores, and with `summaries` a summary of each."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

from metaharness.archive.evidence import scores_of
from metaharness.archive.rows import without_details
from metaharness.archive.store import Archive
from metaharness.core.events import Activity
from metaharness.core.records import Candidate, as_text
from metaharness.core.resources import template
from metaharness.core.trees import make_folder, write_atomically, write_tree
from metaharness.evaluation.bench import Bench, Setting
from metaharness.models.base import Message, RefusedRequestError, Request
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway

_WORST_READ, _BEST_READ, _TRACE_CHARACTERS, _SUMMARY_TOKENS = 8, 2, 4000, 2000


def publish_reduced(setting: Setting, folder: Path) -> None:
    """Built from the records, so that nothing is there unless it is named here."""
    archive = setting.archive
    make_folder(folder / "candidates")
    for given in (archive.layout.evidence(archive.study.id) / name for name in ("train.jsonl", "corpus.jsonl")):
        if given.exists():
            write_atomically(folder / given.name, given.read_bytes())
    for candidate in archive.in_study():
        place, scores = folder / "candidates" / candidate.id, scores_of(archive, candidate)
        scores["by_episode"] = {Path(name).stem: score for name, score in scores.pop("by_trace").items()}
        standing = archive.standings[archive.study.id, candidate.id]
        scores |= {"reason": without_details(standing), "findings": [f["kind"] for f in scores["findings"]]}
        data = json.dumps(scores, indent=1, ensure_ascii=False).encode()
        if not (place / "scores.json").exists():
            shutil.rmtree(place, ignore_errors=True)
            write_tree(archive.source(candidate), place / "source")
        elif (place / "scores.json").read_bytes() == data:
            continue
        if setting.config.proposer.evidence == "summaries":
            write_atomically(place / "summary.md", _summary(setting, candidate).encode())
        write_atomically(place / "scores.json", data)


def _summary(setting: Setting, candidate: Candidate) -> str:
    archive, labels = setting.archive, set(setting.labels)
    results = list(archive.results(candidate, "search").values())
    traces = list(map(archive.trace, results))
    replies = [event["reply"] for trace in traces for event in trace if "reply" in event]
    errors = (re.match(r"[A-Z]\w{0,30}Error\b|timed out", r.error.rpartition("\n")[2]) for r in results if r.error)
    confusions = Counter(
        f"{trace[-1]['target']} taken for {result.answer if as_text(result.answer) in labels else 'no label'}"
        for result, trace in zip(results, traces, strict=True)
        if labels and result.status == "ok" and not result.score
    )
    written = archive.layout.summary(archive.study.id, candidate.id)
    return template("summary.md").render(
        candidate=candidate,
        counts={
            "Runs by status": Counter(result.status for result in results),
            "Errors": Counter(found[0] if found else "other" for found in errors),
            "Model replies by how they ended": Counter(reply["stop_reason"] for reply in replies),
            "The commonest mistakes": dict(confusions.most_common(8)),
        },
        written=written.read_text() if written.exists() else "",
    )


def _sample(archive: Archive, candidate: Candidate) -> list[str]:
    scored = [result for result in archive.results(candidate, "search").values() if result.score is not None]
    scored.sort(key=lambda result: archive.scale.sign * (result.score or 0))
    half, texts = _TRACE_CHARACTERS // 2, []
    for result in scored[:_WORST_READ] + scored[_WORST_READ:][-_BEST_READ:]:
        text = "\n".join(map(as_text, archive.trace(result)))
        texts.append(text if len(text) <= 2 * half else f"{text[:half]} [...] {text[-half:]}")
    return texts


async def write_summaries(bench: Bench, gateway: Gateway) -> None:
    """The proposer's own model writes each once, from a sample of traces, and is paid as the proposer."""
    archive = bench.archive
    for candidate in archive.in_study("evaluated", "invalid"):
        path = archive.layout.summary(archive.study.id, candidate.id)
        if path.exists() or not (traces := _sample(archive, candidate)):
            continue
        bench.emit(Activity(f"summarising {candidate.id} {candidate.name}"))
        prompt = template("summarise.md").render(task=bench.task, totals=archive.totals(candidate), traces=traces)
        request = Request(messages=[Message(role="user", content=prompt)], max_tokens=_SUMMARY_TOKENS)
        try:
            text = (await gateway.call(request, Caller("proposer"))).reply.text
        except RefusedRequestError:
            text = ""
        write_atomically(path, text.encode())
        (archive.layout.reduced(archive.study.id, "summaries") / "candidates" / candidate.id / "scores.json").unlink(
            True
        )
