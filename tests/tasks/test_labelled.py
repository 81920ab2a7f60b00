"""The `classification` and `qa` tasks: reading rows, and grading with the default grader."""

import asyncio
import json

import pytest
from support.tasks import load, mentions, refusal

from metaharness.core.config import TaskConfig
from metaharness.tasks import load_task
from metaharness.tasks.base import AttemptContext, Changes

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(
    ("kind", "target", "answer", "score"),
    [
        ("classification", "Card Arrival", " card  arrival\n", 1),
        ("classification", "007", "7", 0),
        ("classification", 7, "7", 1),
        ("classification", "null", None, 0),
        ("qa", "The Nile", '"nile."', 1),
        ("qa", "1,200", 1200.0, 1),
        ("qa", "\u22121.5e+00", -1.5, 1),
        ("classification", 1.0, "1", 1),
        ("qa", "-5", "5", 0),
        ("qa", "1.5", "15", 0),
        ("qa", "A", "B", 0),
        ("qa", "Paris", "Paris or Rome", 0),
        ("qa", ["NYC", "New York"], "new york", 1),
    ],
)
def test_grading(tmp_path, kind, target, answer, score):
    (tmp_path / "d.jsonl").write_text(json.dumps({"input": "q", "target": target}))
    task = load_task(TaskConfig.parse(kind=kind, data="d.jsonl"), tmp_path, print)
    attempt = task.new_attempt(task.episodes[0], AttemptContext(sandbox=None))
    assert asyncio.run(attempt.grade(answer, Changes())).score == score


def test_a_label_with_several_spellings_is_one_label(project):
    labels = ["Red", "red", "red", "blue"]
    project.write_rows("tickets.csv", [{"text": number, "label": label} for number, label in enumerate(labels)])
    notices = []
    task = load(project, notices.append)
    assert task.labels(task.episodes) == ["blue", "red"]
    assert [episode.target for episode in task.episodes] == labels
    assert len(notices) == 1 and mentions(notices[0].text, "'Red'", "'red'")


@pytest.mark.parametrize(
    ("task", "row", "facts"),
    [
        ({}, {"text": "b", "label": " "}, ["rows.jsonl:2", "'label'"]),
        ({}, {"label": "red"}, ["rows.jsonl:2", "'text'"]),
        ({}, {"text": "b", "label": ["red", "blue"]}, ["rows.jsonl:2", "'label'", "python"]),
        ({"target": "text"}, {"text": "b", "label": "red"}, ["'text'", "`input`", "`target`"]),
        ({"kind": "qa", "grader": "numeric"}, {"text": "b", "label": "red"}, ["rows.jsonl:2", "'label'", "`grader`"]),
    ],
)
def test_a_row_that_cannot_be_graded_is_refused_with_its_place(project, task, row, facts):
    project.write("rows.jsonl", f'{{"text": "a", "label": "1"}}\n{json.dumps(row)}\n')
    assert mentions(refusal(project.configure(task={"data": "rows.jsonl"} | task)), *facts)
