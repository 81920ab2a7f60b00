"""A task that only a lookup table can solve, for the tests of the audit."""

import random

from metaharness.core.config import TaskConfig
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes
from support.project import ALWAYS_RED, Project


def riddles(count=120):
    """Nothing but a lookup can answer these."""
    chance = random.Random(0)
    words = ["".join(chance.choices("bdgklmnprst", k=3)) + "a" for _ in range(300)]
    return [{"input": f"What is {' '.join(chance.sample(words, 8))}?", "target": f"word{n}x"} for n in range(count)]


def make_quiz(folder):
    project = Project(folder / "project")
    project.write_rows("quiz.csv", riddles())
    project.write("harness/harness.py", ALWAYS_RED)
    task = {"kind": "qa", "data": "quiz.csv", "sizes": {"search": 20, "heldout": 40}}
    return project.configure(task=task, sandbox={"kind": "process"})


def splits_of(folder, **settings):
    config = TaskConfig.model_validate(settings)
    task = load_task(config, folder, print)
    splits = split_episodes(task, config, [])
    return splits, task.labels([item.episode for item in splits.items["train"]])


def answer_table(splits, split):
    return {item.episode.input: item.episode.target for item in splits.items[split]}
