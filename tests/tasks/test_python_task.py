"""The `python` task: the user's own episodes, world and grader."""

import sys

import pytest
from support.project import harness
from support.tasks import changed_study_parts, mentions, promoted_names, refusal, seed_failure_cause

GUESSING = '''
"""Find the hidden number."""
from metaharness import Episode
from limits import TOP

def episodes():
    return [Episode("guess", target=n) for n in range(TOP)]

class World:
    def __init__(self, episode):
        self._secret, self.asked = episode.target, 0

    def above(self, n):
        """Whether the number is above n."""
        self.asked += 1
        return self._secret > n

def grade(episode, answer, world):
    return {"score": 10 * (answer == episode.target), "asked": world.asked, "feedback": f"it was {episode.target}"}
'''
COUNTING = harness("return next(n for n in range(64) if not episode.world.call('above', n=n))")
HALVING = harness(
    "import bisect", "return bisect.bisect_left(range(63), True, key=lambda n: not episode.world.call('above', n=n))"
)


@pytest.fixture
def python_task(project):
    project.sections.pop("task")
    project.write("limits.py", "TOP = 64")
    project.write("task.py", GUESSING)
    return project.configure(task={"kind": "python", "score_range": [0, 10]})


@pytest.mark.slow
def test_a_world_with_metrics_as_objectives(python_task):
    project = python_task.configure(search={"objectives": ["score", "min:asked"]})
    project.write("harness/harness.py", harness("return 3"))
    project.submit("counting", COUNTING)
    project.submit("halving", HALVING)
    assert [row["name"] for row in project.json("frontier")] == ["halving", "seed"]
    assert project.rows("SELECT DISTINCT name, value FROM metrics WHERE candidate = 'c002'") == [("asked", 6)]
    trace = project.traces("c002")[0]
    assert trace[1] == {
        "kind": "action",
        "name": "above",
        "arguments": {"n": 31},
        "result": trace[1]["result"],
        "seq": 1,
    }
    assert (trace[-1]["score"], trace[-1]["feedback"]) == (10, f"it was {trace[-2]['answer']}")
    project.run("heldout")
    assert promoted_names(project) == ["halving"]
    project.run("workspace", "desk")
    brief = (project.root / "desk/BRIEF.md").read_text()
    assert "Find the hidden number." in brief and "`above(n)` Whether the number is above n." in brief

    project.write("limits.py", "TOP = 64  # a module that the task imports is a part of the grader")
    assert "grader" in project.run("search", "--candidates", 0).stderr
    assert changed_study_parts(project) == {"grader"}
    project.configure(search={"objectives": ["score", "min:askd"]})
    assert "`asked`" in project.run("search", "--candidates", 0, status=2).stderr


def test_a_world_offers_only_its_public_methods(python_task):
    python_task.write(
        "harness/harness.py",
        harness(
            "for name in ('_secret', '__init__', 'asked', 'above'):",
            "    try: return episode.world.call(name)",
            "    except self.ctx.WorldError: pass",
        ),
    )
    python_task.run("search", "--candidates", 0)
    errors = [event["error"] for event in python_task.traces("c000")[0] if event["kind"] == "action"]
    # The first three are refused by name. Only the last reaches the world, where it lacks an argument.
    assert [repr(name) in error for name, error in zip(("_secret", "__init__", "asked"), errors, strict=False)] == [
        True
    ] * 3
    assert ["TypeError" in error for error in errors] == [False, False, False, True]


@pytest.mark.slow
def test_continuous_scores_and_a_grader_that_an_answer_trips(python_task):
    python_task.write(
        "task.py",
        """
        import pandas as pd

        def episodes():
            return pd.DataFrame({"input": range(1, 201), "target": range(1, 201)})

        def grade(episode, answer):
            return 10 * float(answer) / episode.target  # SECRET
        """,
    )
    python_task.write("harness/harness.py", harness("return episode.input / 10"))
    python_task.submit("odd", harness("return {0: 'nan', 1: 'words'}.get(episode.input % 10, episode.input)"))
    errors = {error for (error,) in python_task.rows("SELECT error FROM episodes WHERE score = 0")}
    assert len(errors) == 2 and "SECRET" not in str(errors)
    python_task.run("heldout")
    assert python_task.rows("SELECT verdict, basis FROM promotions") == [("promoted", "betting")]
    assert "score_range" in python_task.submit("over", harness("return 10 ** 6"), status=2).stderr


def test_crashing_does_not_improve_a_metric(python_task):
    project = python_task.configure(search={"objectives": ["min:asked"]})
    project.write("harness/harness.py", HALVING)
    project.submit(
        "quitter", harness("assert episode.rng.random() < 0.5", "[episode.world.call('above', n=1) for _ in range(5)]")
    )
    project.submit("counting", COUNTING)
    assert project.json("show", "quitter")["metrics"] == {"asked": 5}
    assert [row["name"] for row in project.json("frontier")] == ["seed"]


def test_a_broken_grader_is_not_blamed_on_the_seed(python_task):
    python_task.write("task.py", GUESSING.replace("return {", "return 1 / 0, {"))
    error = python_task.run("search", "--candidates", 0, status=2).stderr
    assert mentions(error, "task.py: ", "line 19", "ZeroDivisionError")
    assert seed_failure_cause(python_task) == "grader_failed"


@pytest.mark.unit
@pytest.mark.parametrize(
    ("source", "facts"),
    [
        ("def episodes(): return []", ["`grade`", "grade(episode, answer)"]),
        ("def episodes(): return []\nasync def grade(episode, answer): pass", ["`grade`"]),
        ("def episodes(): return []\nclass World: pass\ndef grade(a, b): pass", ["grade(episode, answer, world)"]),
        ("def grade(episode, answer): pass", ["`episodes`"]),
        ("def episodes(): return [{'input': 1}, 2]\ndef grade(a, b): pass", ["episode 2"]),
        ("def episodes(): return [{'input': {1j}}]\ndef grade(a, b): pass", ["episode 1", "JSON"]),
        ("def episodes(): return [{'input': 1}, {'input': 2, 'split': 'train'}]\ndef grade(a, b): pass", ["split"]),
        ("\n\n1 / 0", ["task.py:3", "ZeroDivisionError"]),
    ],
)
def test_a_faulty_task_file_is_refused_with_its_place(python_task, monkeypatch, source, facts):
    monkeypatch.setattr("sys.path", list(sys.path))
    python_task.write("task.py", source)
    assert mentions(refusal(python_task), "task.py", *facts)
