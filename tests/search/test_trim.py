"""`trim` keeps the changes that earn their place, pays little for it, and leaves one candidate."""

import asyncio
import json

import pytest
from support.project import COLOURS, harness
from support.server import SOON, Fail
from support.studies import ScriptedStudy

import metaharness
from evals.trim import KINDS, simulate
from metaharness.core.config import BudgetConfig
from metaharness.models.budget import Budget
from metaharness.search.finalists import FinalistChooser
from metaharness.search.forecast import BudgetPlanner, CostEstimator
from metaharness.search.trimming.selection import SCORE, Measured, select_changes

EPISODES = [str(number) for number in range(40)]


@pytest.mark.unit
def test_three_of_twenty_are_kept_for_at_most_eight_evaluations():
    for name, kind in KINDS.items():
        for seed in range(0 if kind.noise else 3):
            kept, winner = asyncio.run(simulate(kind, 20, seed))
            assert kept == set(winner.matter), name
            assert winner.evaluations <= 8, name


@pytest.mark.unit
def test_noise_is_not_taken_for_an_effect():
    kind = KINDS["5% of scores flip at random"]
    runs = [asyncio.run(simulate(kind, 100, seed)) for seed in range(5)]
    assert all(kept >= set(winner.matter) for kept, winner in runs)
    assert sum(len(kept) for kept, _ in runs) <= 3 * len(runs) + 1


def selected(count, score, tokens=lambda chosen: 100, loads=lambda chosen: True):
    class Variants:
        async def measure(self, chosen, episodes):
            values = {episode: {SCORE: score(chosen, int(episode)), "tokens": -tokens(chosen)} for episode in episodes}
            return {episode: Measured(values[episode]) for episode in episodes} if loads(chosen) else None

    return asyncio.run(select_changes(Variants(), count, EPISODES, ["tokens"]))


@pytest.mark.unit
def test_small_losses_do_not_add_up():
    """One change is worth 0.4. Each of the others is worth too little alone, but together they are worth 0.04."""
    kept = selected(21, lambda chosen, episode: 0.4 * (0 in chosen) + 0.002 * len(chosen - {0})).kept
    assert 0 in kept
    assert len(kept) >= 19


@pytest.mark.unit
def test_a_change_that_another_needs_is_required():
    selection = selected(8, lambda chosen, episode: 2 in chosen, loads=lambda chosen: 2 not in chosen or 6 in chosen)
    assert (selection.kept, selection.required) == ({2, 6}, {6})


@pytest.mark.unit
def test_long_chains_of_needs_do_not_take_thousands_of_variants():
    """Changes 0 to 19 import a module, 20 to 39 call it, and 40 to 59 add it. Each variant costs a sandbox."""
    tried = set()

    def loads(chosen):
        tried.add(chosen)
        return all(change + 40 in chosen if change < 20 else change - 20 in chosen for change in chosen if change < 40)

    def tokens(chosen):
        return 100 + len(chosen.intersection(range(20, 40)))

    selection = selected(60, lambda chosen, episode: 23 + episode % 3 in chosen, tokens, loads)
    assert selection.kept == {3, 4, 5, 23, 24, 25, 43, 44, 45}
    assert len(tried) < 400


@pytest.mark.unit
def test_one_of_two_changes_that_do_the_same_is_kept():
    assert len(selected(8, lambda chosen, episode: bool(chosen & {2, 5})).kept) == 1


@pytest.mark.unit
def test_a_saving_does_not_excuse_harm():
    def score(chosen, episode):
        return 1 in chosen if episode < 20 else episode < 35 or 4 not in chosen

    assert selected(8, score, tokens=lambda chosen: 50 if 4 in chosen else 100).kept == {1}


@pytest.mark.unit
@pytest.mark.parametrize(("limit", "kept_back"), [(2000, 8 * 20), (400, 100)])
def test_a_search_keeps_back_what_a_trim_costs_up_to_a_quarter(project, limit, kept_back):
    study = ScriptedStudy(project)
    budget = Budget(BudgetConfig(episodes=limit), study.archive)
    costs = CostEstimator(study.archive, study.data, budget, parallel_episodes=4)
    chooser = FinalistChooser(study.archive, study.data, study.config)
    planner = BudgetPlanner(study.archive, study.data, budget, study.config.search, costs, chooser)
    with planner.saving_for_trims(1):
        planner.reserve_for_heldout()
        left_for_the_search = budget.left("episodes", "search")
    assert budget.left("episodes", "search") - left_for_the_search == kept_back


def follows_rules(asked):
    """Get a colour other than red right only if the prompt has a rule about it."""
    colour = asked.prompt.split()[-1]
    return colour if f"Mind <{colour}>." in asked.prompt else "red"


def prompted(*rules):
    prompt = "".join(f"{rule}\n" for rule in ["Name the colour.", *rules])
    return harness("return self.ctx.model(PROMPT + episode.input, max_tokens=8).text", top=f'PROMPT = """{prompt}"""\n')


NEEDED = [f"Mind <{colour}>." for colour in COLOURS[1:]]
IDLE = [f"Note point {number}." for number in range(17)]
TWENTY = [*IDLE[:4], NEEDED[0], *IDLE[4:9], NEEDED[1], *IDLE[9:], NEEDED[2]]


@pytest.mark.slow
def test_a_trim_survives_an_empty_budget_and_an_outage_and_pays_once(project, serve):
    answered = []
    outage_after = [float("inf")]

    def script(asked):
        if len(answered) >= outage_after[0]:
            return Fail(503, headers=SOON)
        answered.append(asked.prompt)
        return follows_rules(asked)

    project.write("harness/harness.py", prompted())
    project.configure(model=serve(script).settings() | {"retries": 0}).submit("winner", prompted(*TWENTY))
    before = len(answered)
    # The seed and the winner have had 40 episodes, and 120 are kept for held-out.
    stopped = project.configure(budget={"episodes": 180}).run("trim", "winner", status=1)
    assert "reserved for the held-out episodes" in stopped.stderr
    assert 0 < len(answered) - before <= 20
    outage_after[0] = len(answered) + 10
    project.configure(budget={"episodes": None}).run("trim", "winner", status=1)
    outage_after[0] = float("inf")
    printed = project.run("trim", "winner", "--name", "small").stdout

    assert "c002 small keeps 3 of the 20 changes" in printed
    assert project.git("show", "candidate/c002:harness.py") == prompted(*NEEDED).strip()
    runs = [prompt for prompt in answered if "ticket" in prompt]
    assert len(runs) == len(set(runs)) <= before + 8 * 20
    listed = project.rows("SELECT id, origin, status FROM candidates ORDER BY id")
    assert listed == [("c000", "seed", "evaluated"), ("c001", "submit", "evaluated"), ("c002", "trim", "evaluated")]

    api = metaharness.Project(project.root, progress=False)
    project.git("gc", "--prune=now", "--quiet")
    trim = api.show("small")["trim"]
    assert [change["summary"] for change in trim["kept"]] == [f"+ {rule}" for rule in NEEDED]
    effects = [change["effect"] for change in trim["kept"]]
    assert sum(effect["score"] for effect in effects) == pytest.approx(1 - trim["seed"]["score"])
    assert all(effect["fixed"] == round(20 * effect["score"]) and effect["tokens"] > 0 for effect in effects)
    assert api.report(project.root / "report.md")["trims"] == [trim]
    assert "measured on search" in (project.root / "report.md").read_text()
    bundle = api.export("small", project.root / "bundle")
    assert json.loads((bundle / "metaharness-bundle/evidence.json").read_text())["trim"] == trim


@pytest.mark.slow
def test_with_the_setting_the_trimmed_candidate_is_the_finalist(project, serve):
    project.write("harness/harness.py", prompted())
    project.configure(model=serve(follows_rules).settings(), search={"trim": True})
    project.submit("winner", prompted(NEEDED[0], IDLE[0], NEEDED[1]))
    assert "keeps 2 of the 3 changes" in project.run("heldout").stdout

    api = metaharness.Project(project.root, progress=False)
    (look,) = api.report(project.root / "report.html")["looks"]
    assert [(finalist["name"], finalist["ruling"]) for finalist in look["finalists"]] == [
        ("winner-trimmed", "promoted")
    ]
    assert "+ Mind &lt;green&gt;." in (project.root / "report.html").read_text()
    assert api.trim("promoted").outcome == "all_kept"
    assert not api.verify().faults


def test_a_trim_does_not_clear_memorisation_and_says_when_nothing_earns_its_place(project):
    rows = [{"text": f"the customer in seat {n} says that the lamp is {COLOURS[n % 4]}"} for n in range(80)]
    project.write_rows("tickets.csv", [row | {"label": row["text"].split()[-1]} for row in rows])
    table = f"SEEN = {[row['text'] for row in rows]}\n"
    project.write("harness/notes.txt", "The trim puts this file back, and nothing reads it.")
    project.submit("cheat", harness("return episode.input.split()[-1]", top=table))
    project.submit("idle", harness("return 'red'", top="# A remark.\n"))

    api = metaharness.Project(project.root, progress=False)
    trimmed = api.trim("cheat").result
    assert "SEEN" not in project.git("show", f"candidate/{trimmed.id}:harness.py")
    kinds = {finding["kind"] for finding in api.show(trimmed.id)["findings"]}
    assert kinds >= {"memorised_inputs", "memorised_heldout"}
    assert "unread_changes" not in kinds
    assert api.trim("idle").outcome == "none_kept"
    assert len(api.list_candidates()) == 4
    with pytest.raises(metaharness.MetaharnessError, match="nothing to trim"):
        api.trim("seed")
