"""A corpus of solved problems, and the math example."""

import json
import re
import runpy
import shutil
import tomllib

import pytest
from support.docs import ROOT
from support.project import Project, harness
from support.tasks import (
    changed_study_parts,
    mentions,
)

import metaharness

QUESTIONS = [
    {
        "question": f"{who} walks to the {place} and counts {n} {things} on the way. What did {who} count?",
        "answer": things,
    }
    for n, (who, place, things) in enumerate(
        [
            ("Adebayo", "harbour", "gulls"),
            ("Brunhilde", "observatory", "lanterns"),
            ("Casimir", "vineyard", "scarecrows"),
            ("Dagny", "cathedral", "bicycles"),
            ("Evangelos", "quarry", "lizards"),
            ("Fumiko", "racetrack", "umbrellas"),
        ]
    )
]
CLEAN = [{"question": f"What is {n} squared?", "answer": n * n, "solution": f"{n} * {n}"} for n in range(3)]
GIVEN = [{"input": row["question"], "target": row["solution"]} for row in CLEAN]
LEARNER = harness("return self.ctx.corpus") + "\n    def learn(self, *_):\n        pass\n"


@pytest.fixture
def quiz(project):
    wrap = "This one is from last year's examination, and most found it hard. {} Show all of your working."
    leaks = [
        *({"question": row["question"].upper(), "solution": "copied"} for row in QUESTIONS),
        *({"question": row["question"].replace("walks", "walked"), "solution": "reworded"} for row in QUESTIONS),
        *({"question": wrap.format(row["question"]), "solution": "wrapped"} for row in QUESTIONS),
        *({"question": "Recall one.", "solution": f"{row['question']} {row['answer']}"} for row in QUESTIONS),
    ]
    project.write_rows("questions.csv", QUESTIONS)
    project.write_rows("solved.csv", CLEAN + leaks)
    project.write("harness/harness.py", LEARNER)
    task = {"kind": "qa", "data": "questions.csv", "input": "question", "target": "answer", "corpus": "solved.csv"}
    return project.configure(task=task | {"sizes": {"train": 0, "search": 2, "heldout": 3}})


def answers(project):
    return [
        json.loads(answer) for (answer,) in project.rows("SELECT DISTINCT answer FROM episodes WHERE split = 'search'")
    ]


def test_a_harness_a_proposer_and_an_export_get_the_corpus_cleaned(quiz, tmp_path):
    assert re.search(r"corpus.*\b27\b.*\b24\b", quiz.run("search", "--candidates", 0).stderr)
    assert answers(quiz) == [GIVEN]
    quiz.run("workspace", tmp_path / "workspace")
    assert list(map(json.loads, (tmp_path / "workspace/archive/corpus.jsonl").read_text().splitlines())) == GIVEN
    assert mentions((tmp_path / "workspace/BRIEF.md").read_text(), "corpus.jsonl", "3 solved")
    quiz.run("verify")
    quiz.run("export", "seed", tmp_path / "out")
    with metaharness.load(tmp_path / "out") as loaded:
        assert loaded.run("anything") == GIVEN


@pytest.mark.slow
def test_a_command_gets_a_file_and_a_new_corpus_is_a_new_study(quiz):
    quiz.configure(harness={"command": 'tail -n 1 "$METAHARNESS_CORPUS_FILE"'}).run("search", "--candidates", 0)
    assert answers(quiz) == [GIVEN[2]]
    quiz.write_rows("solved.csv", CLEAN[:2])
    assert "corpus" in quiz.run("search", "--candidates", 0).stderr
    assert changed_study_parts(quiz) == {"corpus"}
    assert answers(quiz) == [GIVEN[1]]


@pytest.mark.slow
def test_a_problem_that_was_in_the_corpus_is_never_held_out(quiz):
    quiz.run("search", "--candidates", 0)
    quiz.write_rows(
        "questions.csv", QUESTIONS + [{"question": row["question"], "answer": row["answer"]} for row in CLEAN]
    )
    quiz.configure(task={"sizes": {"train": 0, "search": 2, "heldout": 7}})
    assert mentions(quiz.json("doctor")["checks"]["episodes"], "4 held-out", "2 search", "3 train")


def test_the_example_is_what_its_generator_writes(tmp_path):
    example = ROOT / "tasks/math"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["generate.py"])
        runpy.run_path(shutil.copy(example / "generate.py", tmp_path), run_name="__main__")
    for name in ("problems.jsonl", "corpus.jsonl"):
        assert (tmp_path / name).read_bytes() == (example / name).read_bytes()


@pytest.mark.slow
def test_the_example_and_its_baselines(tmp_path, serve):
    """The model solves a problem if it is shown one that begins with the same word."""
    rows = map(json.loads, (ROOT / "tasks/math/problems.jsonl").read_text().splitlines())
    known = {row["problem"]: row["answer"] for row in rows}

    def model(asked):
        shown = [text.split()[0] for role, text in asked.turns[:-1] if role == "user"]
        return f"It is $\\boxed{{{known[asked.prompt]}}}$." if asked.prompt.split()[0] in shown else "I cannot."

    Project(tmp_path).run("init", "math", "--example", "math")
    project = Project(tmp_path / "math")
    project.sections = tomllib.loads((project.root / "metaharness.toml").read_text())
    project.configure(
        model=serve(model).settings(), sandbox={"kind": "process"}, task={"sizes": {"train": 0, "search": 10}}
    )
    project.run("search", "--candidates", 0)
    scores = {row["name"]: row["score"] for row in project.json("list")}
    assert scores["math_plain"] == 0 <= scores["math_random"] < 0.7 <= scores["math_bm25"]
    assert project.json("show", "seed")["name"] == "math_bm25"
