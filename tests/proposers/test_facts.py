"""The facts that a workspace has beside the traces, and the notes that its brief quotes."""

import json
from itertools import product

import pytest
from scipy.stats import binomtest
from support.project import PERFECT
from support.reports import ScriptedArchive, with_a_winner

from metaharness.archive.evidence import scores_of
from metaharness.archive.result_writer import save_result
from metaharness.archive.totals import compute_totals
from metaharness.core.files.trees import File
from metaharness.core.records import Audit, CandidateStatus, Finding, Result, Scale
from metaharness.core.records.evaluation import Trouble
from metaharness.core.records.scale import PassRate
from metaharness.proposers.workspace import facts as facts_module
from metaharness.proposers.workspace.facts import Facts
from metaharness.proposers.workspace.facts.comparison import check_prediction, compare, noise_margin
from metaharness.proposers.workspace.facts.episodes import EpisodeDescriptions, shorten
from metaharness.proposers.workspace.facts.shortfalls import count_shortfalls
from metaharness.proposers.workspace.facts.wording import describe_comparison
from metaharness.proposers.workspace.notes import quote_notes, read_own_notes


def results(*scores, groups="", datasets=""):
    """Return results for the episodes e0, e1 and so on. A list has an episode's trials, and None is an outage."""
    made = {}
    for number, trials in enumerate(scores):
        for trial, score in enumerate(trials if isinstance(trials, list) else [trials]):
            made[f"e{number}", trial] = Result(
                study="study1",
                candidate="c000",
                tree="",
                dataset=datasets[number] if datasets else "",
                split="search",
                episode=f"e{number}",
                group_id=groups[number] if groups else f"e{number}",
                trial=trial,
                status="unavailable" if score is None else "ok",
                score=score,
            )
    return made


def compared(parent, child, scale=None, **layout):
    return compare("c000", results(*parent, **layout), results(*child, **layout), scale or Scale(), are_finished=True)


def ids(changes):
    return [change.episode for change in changes]


def published(scripted, folder, may_see_traces=True):
    """Return the text of each file of facts, by its path."""
    Facts(scripted.archive, may_see_traces=may_see_traces).publish(folder)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def set_status(scripted, candidate, status):
    scripted.archive.record(CandidateStatus(study="study1", candidate=candidate.id, status=status))


LOWER = Scale(low=0, high=None, direction="min", failure=99)
ALL_OF_TWO = Scale(pass_rate=PassRate(needs="all", k=2, trials=2))


@pytest.mark.unit
@pytest.mark.parametrize(
    ("parent", "child", "scale", "datasets", "fixed", "broken"),
    [
        ([0, 1, 1, 0], [1, 0, 1, 1], Scale(), "", ["e0", "e3"], ["e1"]),
        ([0.2, 0.5, 0.1 + 0.2], [0.3, 0.9, 0.3], Scale(), "", ["e1", "e0"], []),
        ([10, 20, 5], [4, 21, 5], LOWER, "", ["e0"], ["e1"]),
        ([[0, 1], [0, 0], [1, 1]], [[1, 0], [0, 1], [1, 1]], Scale(), "", ["e1"], []),
        ([[0, 0], [1, 0], [1, 0]], [[1, 0], [1, 1], [0, 0]], ALL_OF_TWO, "", ["e1"], []),
        ([0, 0, 1, 1], [1, 1, 1, 0], Scale(by_dataset=True), "aaab", ["e0", "e1"], ["e3"]),
    ],
    ids=["pass or fail", "continuous", "lower is better", "trials", "pass rate", "datasets"],
)
def test_the_change_is_the_difference_between_the_two_scores(parent, child, scale, datasets, fixed, broken):
    comparison = compared(parent, child, scale, datasets=datasets)
    before, after = (
        compute_totals(list(results(*scores, datasets=datasets).values()), scale).score for scores in (parent, child)
    )
    assert comparison.change == pytest.approx(after - before)
    assert comparison.is_better == (scale.combined.sign * (after - before) > 0)
    assert (ids(comparison.fixed), ids(comparison.broken)) == (fixed, broken)


@pytest.mark.unit
def test_the_noise_margin_claims_nothing_that_the_exact_test_would_not():
    for fixed, broken in product(range(1, 16), range(9)):
        is_beyond = abs(fixed - broken) / 100 > noise_margin([0.01] * fixed + [-0.01] * broken + [0] * 50)
        p = binomtest(fixed, fixed + broken).pvalue
        assert p <= 0.05 if is_beyond else p > 0.03, (fixed, broken)


@pytest.mark.unit
@pytest.mark.parametrize("sizes", [range(1, 11), [1] * 6 + [100] * 4, [2**n for n in range(10)]])
def test_chance_exceeds_the_margin_of_continuous_scores_at_most_1_time_in_20(sizes):
    margin = noise_margin(list(sizes))
    changes = [abs(sum(flipped)) for flipped in product(*((size, -size) for size in sizes))]
    assert sum(change > margin for change in changes) <= len(changes) / 20


@pytest.mark.unit
def test_trials_and_groups_are_no_independent_evidence():
    assert not compared([0] * 8, [1] * 8).is_noise
    assert compared([0] * 8, [1] * 8, groups="aaaabbbb").is_noise
    assert compared([[0] * 4] * 2, [[1] * 4] * 2).is_noise


@pytest.mark.unit
def test_an_outage_neither_fixes_nor_breaks_an_episode():
    comparison = compared([1, None, 0], [None, 1, 1])
    assert (ids(comparison.fixed), comparison.broken) == (["e2"], [])
    assert "of 1 episodes compared" in describe_comparison(comparison, 3)
    assert compared([[1, 0]], [[1, None]], ALL_OF_TWO) is None


@pytest.mark.unit
def test_a_prediction_is_checked_episode_by_episode():
    comparison = compared([0, 0, 1, 0], [1, 0, 1, None])
    episodes = ["e0", "e1", "e2", "e3", "abcd12", "abcd34"]
    names = ["e0", "traces/e0-0.jsonl", "e1-0", "e2", "e3", "abcd1", "abcd", "e", "h0"]
    checked = check_prediction(names, episodes, comparison, Scale())
    assert (checked.fixed, checked.not_fixed, checked.already_passed) == (["e0"], ["e1"], ["e2"])
    assert (checked.not_compared, checked.unknown) == (["e3", "abcd12"], ["abcd", "e", "h0"])


@pytest.mark.unit
def test_failed_and_missed_runs_are_counted_apart(tmp_path):
    scripted = ScriptedArchive(tmp_path)
    seed = scripted.add("seed", search=[])
    endings = [
        {"status": "error", "error": "Traceback\nKeyError: 'a'"},
        {"status": "error", "error": "Traceback\nKeyError: 'b'"},
        {"answer": "dog", "troubles": [Trouble(kind="cut_off")]},
        {"answer": "dog"},
        {"answer": "cat", "score": 1},
    ]
    runs = [
        run.model_copy(update={"tree": seed.tree} | ending)
        for run, ending in zip(results(*[0] * 5).values(), endings, strict=True)
    ]
    for run in runs:
        save_result(scripted.archive, run, [{"kind": "input", "input": "?"}, {"kind": "grade", "target": "cat"}])
    episodes = EpisodeDescriptions(scripted.archive.layout)
    episodes.learn_from(runs)

    counted = count_shortfalls(runs, Scale(), episodes)
    assert (counted.failed, counted.missed) == (2, 2)
    tallies = {heading: [(tally.name, tally.count) for tally in found] for heading, found in counted.tallies.items()}
    assert tallies["Errors"] == [("KeyError: 'a'", 2)] and tallies["Possible causes"] == [("cut_off", 1)]
    assert tallies["Confusions"] == [('"cat" taken for "dog"', 2)]
    assert count_shortfalls(runs, Scale(high=None), episodes).missed is None
    assert not count_shortfalls(runs, Scale(), None).tallies


@pytest.mark.unit
def test_the_files_show_what_the_evidence_allows_and_nothing_sealed(tmp_path):
    scripted = with_a_winner(tmp_path)
    before = published(scripted, tmp_path / "before")
    lines = [json.loads(line) for line in before["episodes.jsonl"].splitlines()]
    described = {"episode": "s1", "input": "open question 1", "target": "target s1"}
    assert len(lines) == 4 and lines[1] == described | {"scores": {"c000": 0, "c001": 1}}
    assert "Against c000: +0.500 ± 0.943, within noise: fixed 2, broke 0" in before["ledger.md"]
    assert all(text in before["candidates/c001/facts.md"] for text in ("open question 3", "target s1", "answer 1"))

    sealed = [Finding(kind="memorised_heldout", detail="")]
    scripted.archive.record(Audit(study="study1", candidate="c001", basis="", findings=[], sealed=sealed))
    assert published(scripted, tmp_path / "after") == before
    assert not any(word in str(before) for word in ("secret", "h0", "promoted"))

    reduced = published(scripted, tmp_path / "reduced", may_see_traces=False)
    assert reduced["ledger.md"] == before["ledger.md"] and "- s1: score 0 to 1\n" in reduced["candidates/c001/facts.md"]
    assert not any(word in str(reduced) for word in ("question", "target", "answer"))


@pytest.mark.unit
def test_a_stopped_candidate_has_no_score_and_is_compared_only_where_it_ran(tmp_path):
    scripted = ScriptedArchive(tmp_path)
    archive = scripted.archive
    archive.record(archive.study.model_copy(update={"scale": Scale(by_dataset=True)}))
    seed = scripted.add("seed", search=[0, 1, 1, 1])
    stopped = scripted.add("stopped", search=[1, 1], parent=seed)
    set_status(scripted, stopped, "raced_out")
    child = scripted.add("child", search=[0, 1, 1, 1], parent=stopped)
    archive.record(child.model_copy(update={"parents": [stopped.id, seed.id]}))
    set_status(scripted, scripted.add("running", search=[1], parent=seed), "pending")

    files = published(scripted, tmp_path / "facts")
    _, _, of_stopped, of_child, of_running = files["ledger.md"].split("\n\n")
    assert "fixed 1, broke 0 of only 2 episodes" in of_stopped and "1.000" not in of_stopped and "±" not in of_stopped
    assert "Against c001: fixed 0, broke 1 of only 2" in of_child and "Against c000: no change" in of_child
    assert "Against" not in of_running
    scored_by = [list(json.loads(line)["scores"]) for line in files["episodes.jsonl"].splitlines()]
    assert scored_by == [["c000", "c001", "c002"]] * 2 + [["c000", "c002"]] * 2
    assert "datasets" in scores_of(archive, seed) and "datasets" not in scores_of(archive, stopped)


@pytest.mark.unit
def test_only_the_facts_that_may_have_changed_are_worked_out_again(tmp_path, monkeypatch):
    scripted = with_a_winner(tmp_path)
    facts = Facts(scripted.archive, may_see_traces=True)
    facts.publish(tmp_path / "facts")
    described = []
    describe = facts_module.describe_candidate

    def recording(archive, candidate, episodes):
        described.append(candidate.id)
        return describe(archive, candidate, episodes)

    monkeypatch.setattr(facts_module, "describe_candidate", recording)
    parent = scripted.archive.candidates["c001"]
    scripted.add("third", search=[1, 1, 1, 1], parent=parent)
    facts.publish(tmp_path / "facts")
    assert described == ["c002"]

    set_status(scripted, parent, "raced_out")
    facts.publish(tmp_path / "facts")
    assert described == ["c002", "c001", "c002"]
    assert (tmp_path / "facts/ledger.md").read_text() == published(scripted, tmp_path / "afresh")["ledger.md"]


@pytest.mark.unit
def test_a_missing_trace_costs_only_what_it_held(tmp_path):
    scripted = with_a_winner(tmp_path)
    layout = scripted.archive.layout
    layout.trace("study1", "c000", "search", "s0", 0).unlink()
    for candidate in ("c000", "c001"):
        layout.trace("study1", candidate, "search", "s1", 0).write_text("damaged")
    first, second, *_ = map(json.loads, published(scripted, tmp_path / "facts")["episodes.jsonl"].splitlines())
    assert first["input"] == "open question 0" and list(second) == ["episode", "scores"]


@pytest.mark.unit
def test_a_text_is_cut_between_words():
    assert shorten("refund order 12345", 15) == "refund order [cut]"
    assert shorten("字" * 100, 10) == "字" * 10 + " [cut]"


@pytest.mark.unit
def test_the_quoted_notes_are_bounded_and_say_what_is_cut():
    notes = {f"iteration-{number}.md": File(b"short") for number in range(40)}
    notes |= {"notes.md": File(b"first " + b"middle " * 9000 + b"last"), "run.py": File(b"1"), "blob": File(b"\0")}
    briefed = quote_notes(notes)
    assert list(briefed.quoted) == [*(f"iteration-{number}.md" for number in range(35, 40)), "notes.md"]
    long = briefed.quoted["notes.md"]
    assert long.startswith("first") and long.endswith("last") and "cut" in long and 5900 < len(long) < 6100
    assert len(briefed.others) + briefed.unnamed_count == 37


@pytest.mark.unit
def test_long_notes_with_no_spaces_are_quoted_and_hidden_folders_are_not(tmp_path):
    (tmp_path / "ideas.md").write_text("始" + "字" * 9000 + "終", encoding="utf-8")
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").write_text("ref: refs/heads/main")
    notes = quote_notes(read_own_notes(tmp_path))
    assert list(notes.quoted) == ["ideas.md"] and not notes.others
    assert notes.quoted["ideas.md"].startswith("始字") and notes.quoted["ideas.md"].endswith("字終")


@pytest.mark.slow
def test_a_submitted_prediction_reaches_the_ledger_and_the_bundle_and_is_no_memorisation(project):
    project.configure(promotion={"guards": {"tokens": "1.5x"}}).run("search", "--candidates", 0, "--no-heldout")
    project.run("workspace", "desk")
    desk = project.root / "desk"
    episodes = [json.loads(line) for line in (desk / "archive/episodes.jsonl").read_text().splitlines()]
    assert len(episodes) == 20 and all(episode["input"].endswith(episode["target"]) for episode in episodes)
    missed = [episode["episode"] for episode in episodes if episode["scores"] == {"c000": 0}]
    project.write("by-hand/reads/proposal.toml", f"fixes = {json.dumps([*missed, 'unheard-of'])}")
    project.submit("reads", PERFECT)
    project.write("desk/notes/ideas.md", "Read the last word.")

    project.run("workspace", "desk")
    brief = (desk / "BRIEF.md").read_text()
    assert "fixed 15, broke 0; 15 of 15 predicted" in brief and "Read the last word." in brief and "1.5x" in brief
    ledger = (desk / "archive/ledger.md").read_text()
    assert "unheard-of" in ledger and "memorised" not in ledger
    project.run("export", "reads", "bundle")
    provenance = json.loads((project.root / "bundle/metaharness-bundle/provenance.json").read_text())
    assert provenance["candidate"]["fixes"] == [*missed, "unheard-of"]
