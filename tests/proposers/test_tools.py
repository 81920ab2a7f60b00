"""Smoke runs and SQL, through the `proposer-tool` command of a proposer that is a program."""

import json
import re

from support.project import harness, proposing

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
        then="print(json.dumps([os.listdir('smoke/1-a'), open('BRIEF.md').read()]))",
    )
    project.write("harness/harness.py", SEED)
    project.configure(model=model.settings(), proposer=proposer).run("search", "--candidates", 1, "--no-heldout")
    *results, (files, brief) = printed(project)
    assert [status for status, _ in results] == [0, 0, 0, 0, 0, 0, 1, 0]
    cached, partly_cached, _, on_train, look_up, learner, refused, rows = (text for _, text in results)

    assert "1.000 on 20 search" in cached and "+1.000, with 20 better and 0 worse" in cached
    assert len(cached) < 1500 and len(files) == 20 + 1
    assert "1.000 on 15 of 20" in partly_cached and "Not cached: 5" in partly_cached, "a miss cannot be caught"
    assert len(model.asked) == 20 + 2, "only the seed's evaluation and its two train episodes were paid for"
    assert "1.000 on 2 train" in on_train and "Against c000" in on_train
    assert "0.000 on 10 train" in look_up and "answer '10 examples'" in look_up
    assert "0.000 on 2 train" in learner and "answer '18 learned'" in learner
    assert "count" in refused
    assert rows.split() == ['["n"]', "[20]"]
    assert "proposer-tool smoke" in brief and "trace_lines(" in brief

    counts = (20 + 20, 2 + 2 + 10 + 2 + 18)
    assert project.rows("SELECT smoke_search_episodes, smoke_train_episodes FROM iterations") == [counts]
    assert episodes_counted(project) == sum(counts)
    assert re.search(r"smoke runs took 40 search and 34 train.* 2\.0 further", str(project.report()))
    actions = [event["name"] for event in project.transcript(1) if event["kind"] == "action"]
    assert actions == [*["smoke"] * 7, "sql"]


def episodes_counted(project):
    """Return how many episodes the budget has counted, apart from those that have results."""
    return sum(json.loads(line).get("episodes", 0) for line in (project.state / "spend.jsonl").read_text().splitlines())
