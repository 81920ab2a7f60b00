"""What the archive works out from its records: totals, ranking, names, lineage, promotions, findings and notes."""

import pytest

from metaharness.archive.candidates import add_candidate
from metaharness.archive.findings import findings_of
from metaharness.archive.layout import Layout
from metaharness.archive.lineage import lineage_of
from metaharness.archive.lock import lock_holder, locked
from metaharness.archive.lookup import find_candidate
from metaharness.archive.notes import merge_notes
from metaharness.archive.promotions import add_activation, add_look, promoted_candidate, proof_of, waiting_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.result_writer import save_result
from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.files.trees import File
from metaharness.core.records import Activation, Cost, Draft, Finding, Look, Rebase, Result, Study, Verdict

pytestmark = pytest.mark.unit

STUDY = Study(id="s", parts={}, model=None, sandbox="process", enforces=[], trials=1, search_episodes=["a", "b"])


@pytest.fixture
def archive(tmp_path):
    layout = Layout(tmp_path / ".metaharness")
    with locked(layout, "search"):
        opened = Archive(layout.root)
        opened.record(STUDY)
        yield opened


def add(archive, name, *parents, origin="submit"):
    tree = archive.repository.store({"harness.py": File(f"# {len(archive.candidates)}".encode())})
    draft = Draft(name=name, tree=tree, origin=origin, parents=[parent.id for parent in parents])
    return add_candidate(archive, draft, "evaluated", "", None)


def run(archive, candidate, episode, score, split="search", **fields):
    result = Result(
        study="s",
        candidate=candidate.id,
        tree=candidate.tree,
        dataset="",
        split=split,
        episode=episode,
        group_id=episode,
        trial=0,
        status="unavailable" if score is None else "ok",
        score=score,
        **fields,
    )
    save_result(archive, result, [])


def win(archive, winner, waits=False):
    figures = {"delta": 0.5, "low": 0.1, "high": 0.9, "p": 0.01, "n": 9, "alpha": 0.025, "basis": "mcnemar"}
    look = Look(
        number=len(archive.all_looks) + 1,
        study="s",
        incumbent="c000",
        finalists=[winner.id],
        episodes="",
        verdicts=[Verdict(candidate=winner.id, verdict="promoted", **figures)],
        winner=winner.id,
        waits=waits,
    )
    add_look(archive, look)


def test_totals_follow_new_results_and_leave_out_dropped_episodes(archive):
    candidate = add(archive, "one")
    run(archive, candidate, "a", 1)
    assert archive.totals(candidate).score == 1
    run(archive, candidate, "b", 0)
    assert archive.totals(candidate).score == 0.5
    archive.record(STUDY.model_copy(update={"search_episodes": ["b"]}))
    assert archive.totals(candidate).score == archive.reopened().totals(candidate).score == 0


def test_an_outage_ranks_as_a_failure_and_a_tie_goes_to_the_cheaper_candidate(archive):
    unlucky, expensive, cheap = (add(archive, name) for name in ("unlucky", "expensive", "cheap"))
    for candidate, second_score, tokens in [(unlucky, None, 1), (expensive, 0.5, 9), (cheap, 0.5, 5)]:
        run(archive, candidate, "a", 1, cost=Cost(input_tokens=tokens))
        run(archive, candidate, "b", second_score)
    assert archive.totals(unlucky).score == 1
    assert best_candidate(archive) == find_candidate(archive, "best") == cheap


def test_names_cannot_be_mistaken_for_each_other_or_for_ids(archive):
    names = [add(archive, name).name for name in ("my idea", "my idea", "best", "c007", "...")]
    assert names == ["my-idea", "my-idea-2", "best-2", "c007-2", "unnamed"]
    assert find_candidate(archive, "c001") == find_candidate(archive, "my-idea-2")
    with pytest.raises(UserError, match="`unnamed`"):
        find_candidate(archive, "unamed")


def test_a_new_seed_takes_the_name_of_the_old_one(archive):
    for _ in range(2):
        add(archive, "anything", origin="seed")
    assert [candidate.name for candidate in archive.reopened().in_study()] == ["seed-c000", "seed"]


def test_a_lineage_has_every_ancestor_and_no_sibling(archive):
    root = add(archive, "root")
    left, right, _ = (add(archive, name, root) for name in ("left", "right", "sibling"))
    child = add(archive, "child", left, right)
    assert lineage_of(archive, child) == [child, right, left, root]


def test_winners_stack_up_and_a_rollback_returns_to_the_one_before(archive):
    _, first, second = (add(archive, name) for name in ("seed", "first", "second"))
    win(archive, first)
    win(archive, second)
    assert promoted_candidate(archive) == second
    add_activation(archive, Activation(study="s", after_look=2, stack=[first.id], how="rollback"))
    assert promoted_candidate(archive.reopened()) == first
    assert archive.repository.check_branch("promoted", first.commit_sha, first.tree) is None


def test_a_winner_that_waits_is_not_promoted_until_it_is_approved(archive):
    _, winner = (add(archive, name) for name in ("seed", "winner"))
    win(archive, winner, waits=True)
    assert waiting_candidate(archive) == winner
    with pytest.raises(UserError, match="metaharness promote"):
        find_candidate(archive, "promoted")
    add_activation(archive, Activation(study="s", after_look=1, stack=[winner.id], how="approval"))
    assert waiting_candidate(archive) is None and promoted_candidate(archive) == winner


def test_a_rebased_candidate_keeps_the_proof_of_the_original(archive):
    seed, winner, rebased = (add(archive, name) for name in ("seed", "winner", "rebased"))
    win(archive, winner)
    assert proof_of(archive, rebased) is None
    archive.record(Rebase(candidate=winner.id, onto=seed.id, result=rebased.id))
    assert proof_of(archive, rebased).verdict.candidate == winner.id


def test_findings_never_quote_a_sealed_run(archive):
    candidate = add(archive, "one")
    run(archive, candidate, "a", 1, findings=[Finding(kind="open", detail="from search")])
    run(archive, candidate, "z", 1, "heldout", findings=[Finding(kind="hidden", detail="secret")])
    assert [finding.kind for finding in findings_of(archive, candidate, sealed=False)] == ["open"]
    visible, hidden = findings_of(archive, candidate, sealed=True)
    assert "from search" in visible.detail
    assert hidden.kind == "hidden" and "secret" not in hidden.detail


def test_the_lock_names_its_holder_and_keeps_a_second_writer_out(archive, tmp_path):
    assert "search" in lock_holder(archive.layout)
    assert lock_holder(Layout(tmp_path / "another")) is None
    with pytest.raises(UserError, match="search"), locked(archive.layout, "heldout"):
        pass


def test_notes_that_two_proposers_changed_keep_both_versions():
    before = {"shared": File(b"old"), "deleted": File(b"old")}
    now = before | {"shared": File(b"theirs")}
    ours = {"shared": File(b"ours"), "new": File(b"ours")}
    merged = merge_notes(before, now, ours, iteration=3)
    assert merged == {"shared": File(b"theirs"), "iteration-3-shared": File(b"ours"), "new": File(b"ours")}
