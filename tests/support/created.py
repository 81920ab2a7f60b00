"""Projects made with `Project.create`, and grading functions for them."""

import textwrap

import pandas as pd

from metaharness import Project
from support import project as support
from support.project import tickets

SETTINGS = {"model": None, "sandbox": {"kind": "process"}}


def exact(episode, answer):
    return answer == episode.target


def create(folder, rows=20, seed=support.ALWAYS_RED, grade=exact, **settings):
    support.Project(folder).write("harness/harness.py", seed)
    frame = pd.DataFrame(tickets(rows))
    return Project.create(folder, frame, input="text", target="label", grade=grade, settings=SETTINGS | settings)


def defined(tmp_path, source):
    """Run `source` as a script of its own, and return the function `grade` that it defines."""
    path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
    path.write_text(textwrap.dedent(source))
    scope = {"__name__": "__main__"}
    exec(compile(path.read_text(), path, "exec"), scope)
    return scope["grade"]
