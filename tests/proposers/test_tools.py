"""Smoke runs and SQL, through the `proposer-tool` command of a proposer that is a program."""

import json
import re
import sys
from types import SimpleNamespace

import pytest
from support.project import harness, proposing, tickets

from metaharness.core.records import Episode, Scale
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.outcome import RunOutcome
from metaharness.proposers.tools.smoke_report import SmokeResult, write_report
from metaharness.tasks.base import Grade
from metaharness.tasks.splits import Item, Splits

ASK = "reply = self.ctx.model(episode.input, max_tokens=8).text"
SEED = harness(ASK, "return reply")
LAST_WORD = harness(ASK, "return reply.split()[-1]")
NEW_PROMPT_FOR_RED = harness(
    "suffix = '!' if episode.input.endswith('red') else ''",
    "try:",
    "    return self.ctx.model(episode.input + suffix, max_tokens=8).text.split()[-1]",
    "except Exception:",
    "    return 'red'",
)
LOOK_UP = harness(
    "return self.known.get(episode.input, f'{len(self.ctx.train)} examples')",
    init="self.known = {example.input: example.target for example in ctx.train}",
)
LEARN = "\n    def learn(self, episode, answer, feedback):\n        self.known[episode.input] = feedback.target\n"
LEARNER = harness("return self.known.get(episode.input, f'{len(self.known)} learned')", init="self.known = {}") + LEARN
MAKE_A_TOOL = """
def tool(*words):
    done = subprocess.run(["proposer-tool", *words], capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout + done.stderr]))
"""


def using_tools(harnesses, *commands, then=""):
    """Return [proposer] for a program that writes these harnesses, and then runs each `proposer-tool` command."""
    lines = [f"propose({name!r}, {source!r})" for name, source in harnesses.items()]
    lines += [f"tool(*{command.split() if isinstance(command, str) else command!r})" for command in commands]
    return proposing(MAKE_A_TOOL + "\n".join([*lines, then]))


def printed(project, iteration=1):
    """Return the exit status and the output of each command."""
    (output,) = (event for event in project.transcript(iteration) if event["kind"] == "output")
    return [json.loads(line) for line in output["text"].splitlines()]


def chatty(asked):
    return f"I say {asked.prompt.split()[-1]}"


def test_train_episodes_and_cached_replies(project, serve):
    model = serve(chatty)
    harnesses = {"a": LAST_WORD, "red": NEW_PROMPT_FOR_RED, "look-up": LOOK_UP, "learner": LEARNER}
    proposer = using_tools(
        harnesses,
        "smoke a --cached --count 20",
        "smoke red --cached --count 20",
        "smoke c000 --split train --count 2",
        "smoke a --split train --count 2",
        "smoke look-up --split train --count 99",
        "smoke learner --split train --count 2",
        "smoke a --count 0",
        ["sql", "SELECT count(*) AS n FROM episodes"],
        then="pathlib.Path('proposals/red/copy').write_text(open('archive/train.jsonl').read())\n"
        "tool('smoke', 'red', '--split', 'train', '--count', '1', '--cached')\n"
        "print(json.dumps([os.listdir('smoke/1-a'), open('BRIEF.md').read()]))",
    )
    project.write("harness/harness.py", SEED)
    project.configure(model=model.settings(), proposer=proposer).run("search", "--candidates", 1, "--no-heldout")
    *results, (files, brief) = printed(project)
    assert [status for status, _ in results] == [0, 0, 0, 0, 0, 0, 1, 0, 0]
    cached, partly_cached, _, on_train, look_up, learner, refused, rows, with_copy = (text for _, text in results)

    assert "1.000 on 20 search" in cached and "+1.000, with 20 better and 0 worse" in cached
    assert len(cached) < 1500 and len(files) == 20 + 1
    assert "1.000 on 15 of 20" in partly_cached and "Not cached: 5" in partly_cached, "a miss cannot be caught"
    assert len(model.asked) == 20 + 2, "only the seed's evaluation and its two train episodes were paid for"
    assert "1.000 on 2 train" in on_train and "Against c000" in on_train
    assert "0.000 on 10 train" in look_up and "answer '10 examples'" in look_up
    assert "0.000 on 2 train" in learner and "answer '18 learned'" in learner
    assert "files quote 1" in with_copy and "files quote" not in on_train
    assert "count" in refused
    assert rows.split() == ['["n"]', "[20]"]
    assert "proposer-tool smoke" in brief and "trace_lines(" in brief

    counts = (20 + 20, 2 + 2 + 10 + 2 + 18 + 1)
    assert project.rows("SELECT smoke_search_episodes, smoke_train_episodes FROM iterations") == [counts]
    assert episodes_counted(project) == sum(counts)
    assert re.search(r"smoke runs took 40 search and 35 train.* 2\.0 further", str(project.report()))
    files_read = project.value("SELECT files_read FROM iterations")
    assert files_read == ["archive/train.jsonl"] or sys.platform != "linux", "the host read traces for the query"
    actions = [event["name"] for event in project.transcript(1) if event["kind"] == "action"]
    assert actions == [*["smoke"] * 7, "sql", "smoke"]


@pytest.mark.slow
def test_sealed_replies_are_out_of_reach_and_a_resumed_iteration_is_told_the_same(project, serve):
    model = serve(chatty)
    greedy = "reply = self.ctx.model(episode.input, max_tokens=8, temperature=0).text"
    count_traces = "SELECT count(DISTINCT candidate) FROM trace_lines"
    proposer = proposing(
        f"{MAKE_A_TOOL}tool('sql', {count_traces!r})\n"
        f"propose('p', {harness(greedy, 'return reply.split()[-1]')!r} + '#' * len(seen))"
    )
    project.write("harness/harness.py", harness(greedy, "return reply"))
    project.configure(model=model.settings(), proposer=proposer, task={"sizes": {"search": 10, "heldout": 10}})
    project.run("search", "--candidates", 2, "--force")
    assert [printed(project, n)[0][1].split()[-1] for n in (1, 2)] == ["[1]", "[2]"], "SQL has the new candidate"

    _, number, _, colour = model.asked[-1].prompt.split()  # This was a held-out episode.
    sealed_request = f"' is '.join(['ticket %d' % {number}, {colour!r}])"
    harnesses = {
        "thief": harness(greedy.replace("episode.input", sealed_request), "return reply"),
        "one": harness("return self.ctx.model('one ' + episode.input).text"),
        "two": harness("return self.ctx.model('two ' + episode.input).text"),
    }
    commands = ["smoke one --cached", "smoke one", "smoke two --count 1", "smoke thief --cached --count 10"]
    project.configure(proposer=using_tools(harnesses, *commands))

    def kill_in_the_third_smoke_run(asked):
        if asked.prompt.startswith("two"):
            search.kill()
        return chatty(asked)

    model.script = kill_in_the_third_smoke_run
    with project.start("search", "--candidates", 3, "--no-heldout") as search:
        search.communicate(timeout=120)
    assert search.returncode < 0
    model.script = chatty
    project.run("search", "--candidates", 3, "--no-heldout")

    before_paying, _, resumed, thief = (text for _, text in printed(project, 3))
    assert "No score on 10" in thief and "Not cached: 5" in thief, "it is stopped after the first five"
    assert "Not cached: 3" in before_paying, "although the next smoke run has since paid for those replies"
    assert "on 1 search episode" in resumed
    assert episodes_counted(project) == project.value("SELECT sum(smoke_search_episodes) FROM iterations") == 12


@pytest.mark.slow
def test_the_budget_and_evidence_hold_for_a_program_and_a_judge_is_not_paid(project, serve):
    judge = serve(lambda asked: asked.prompt.rpartition("</answer-")[2].rstrip(">") + ": correct")
    harnesses = {"a": harness("return 'MARKED'"), "b": harness("print('MARKED')", "return 'red'")}
    commands = [
        "smoke a --split train",
        "smoke a --cached --count 2",
        *["smoke b --cached --count 10"] * 3,
        ["sql", "SELECT count(*) FROM trace_lines"],
    ]
    project.write_rows("tickets.csv", tickets(10))
    task = {
        "kind": "qa",
        "grader": "judge",
        "judge": judge.settings(),
        "sizes": {"train": 0, "search": 10, "heldout": 0},
    }
    proposer = using_tools(
        harnesses, *commands, then="print(json.dumps(list(map(str, pathlib.Path().glob('smoke/*/*')))))"
    )
    project.configure(task=task, proposer=proposer | {"evidence": "scores"})
    project.run("search", "--candidates", 1, "--episodes", 36)

    *results, files = printed(project)
    no_train, unjudged, whole, cut_short, refused, traces = (text for _, text in results)
    assert "no train episodes" in no_train
    assert "Not cached: 2" in unjudged and project.value("SELECT count(*) FROM episodes") == 20
    assert "its grading is not cached" in unjudged and "MARKED" not in unjudged
    assert "on 10 search" in whole and "on 4 of 10" in cut_short and "budget" in refused
    assert "answer" not in whole and traces.split()[-1] == "[0]" and files == ["smoke/3-b/results.txt"]
    assert episodes_counted(project) == 36 - 20, "the proposal could still be evaluated"


@pytest.mark.unit
def test_a_train_episode_is_held_back_with_its_group_and_from_the_corpus():
    tried = Episode("How many legs do seven spiders and two beetles have between them?", "68")
    same_group = Episode("How many wings do they have?", "8")
    other = Episode("What is the smallest prime number that is above one hundred?", "101")
    train = [Item(tried, "a", "a", "bugs"), Item(same_group, "b", "b", "bugs"), Item(other, "c", "c", "primes")]
    splits = Splits()
    splits.items["train"] = train
    data = TaskData(SimpleNamespace(episodes=[tried, same_group, other], corpus=[tried, other]), splits)

    held_back = data.holding_back(train[:1])
    assert held_back.train_examples == held_back.corpus == [{"input": other.input, "target": other.target}]
    assert (len(data.train_examples), len(data.corpus)) == (3, 2)


@pytest.mark.unit
def test_a_smoke_run_weights_datasets_as_a_score_does():
    result = SmokeResult("search", asked=5, notes=[], parent="c000")
    for name, dataset, score, parent_score in zip("abcde", "LLLLS", [1, 1, 1, 1, 0], [0, 0, 1, 1, 1], strict=True):
        outcome = RunOutcome(Item(Episode(name), name, name, name, dataset=dataset), 0)
        outcome.grade = Grade(score)
        result.outcomes.append(outcome)
        result.parent_scores[outcome.item.id] = parent_score

    as_one = write_report(result, None, "scores", Scale()).text
    assert "score 0.800" in as_one and "has 0.600" in as_one and "+0.200" in as_one
    by_dataset = write_report(result, None, "scores", Scale(by_dataset=True)).text
    assert "score 0.500" in by_dataset and "has 0.750" in by_dataset and "-0.250" in by_dataset


def episodes_counted(project):
    """Return how many episodes the budget has counted, apart from those that have results."""
    return sum(json.loads(line).get("episodes", 0) for line in (project.state / "spend.jsonl").read_text().splitlines())
