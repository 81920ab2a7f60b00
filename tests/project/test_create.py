"""`Project.create` makes a project from a DataFrame, and updates it when it is called again."""

import functools
import json

import numpy as np
import pandas as pd
import pytest
from support import project as support
from support.created import create, defined, exact
from support.project import PERFECT, proposing

from metaharness import MetaharnessError, Project
from metaharness.project.files import ProjectFiles


@pytest.mark.unit
def test_values_keep_their_types(tmp_path):
    columns = {
        "text": pd.Categorical(["NA", "007", " x ", "null"] * 2),
        "big": np.arange(8) + 2**60,
        "single": np.full(8, 0.1, np.float32),
        "flag": pd.array([True] * 8, "boolean"),
        "nested": [{"a": np.array([1, 2]), "b": (None, np.str_("é\u2028"))}] * 8,
    }
    frame = pd.DataFrame(columns | {"label": pd.array(range(8), "Int64"), "unused": np.nan})
    project = Project.create(tmp_path, frame, input=list(columns), target="label", grade=exact)
    episodes = ProjectFiles(project.folder).task().episodes
    first = {"text": "NA", "big": 2**60, "single": 0.1, "flag": True, "nested": {"a": [1, 2], "b": [None, "é\u2028"]}}
    assert json.dumps([episodes[0].input, episodes[0].target]) == json.dumps([first, 0])
    assert [episode.input["text"] for episode in episodes] == list(frame["text"])


@pytest.mark.unit
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *((missing, "missing") for missing in (None, np.nan, pd.NA, pd.NaT)),
        (" ", "empty"),
        ([np.nan], "nan"),
        ({1: 2}, "keys"),
        (pd.Timestamp(0), "Timestamp"),
        (b"x", "bytes"),
    ],
    ids=str,
)
def test_a_value_that_cannot_be_kept_is_named(tmp_path, cell, message):
    frame = pd.DataFrame({"input": ["a", "b"], "target": pd.Series(["x", cell], dtype=object)}).set_axis([5, 7])
    with pytest.raises(MetaharnessError, match=f"row 7: 'target' .*{message}"):
        Project.create(tmp_path / "p", frame)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.unit
def test_creating_again_loses_nothing(tmp_path, project):
    again = functools.partial(create, tmp_path / "p", grade=None)
    path = again().folder / "metaharness.toml"
    assert 'kind = "classification"' in path.read_text()
    with pytest.raises(MetaharnessError, match=r"^settings: .*`budget.candidats`"):
        again(budget={"candidats": 1})
    with pytest.raises(MetaharnessError, match=r"^the DataFrame: .*split"):
        again(rows=3)
    assert len((path.parent / "episodes.jsonl").read_text().splitlines()) == 20
    path.write_text(edited := path.read_text() + "[budget]\nusd = 1\n")
    again(rows=24)
    with pytest.raises(MetaharnessError, match=r"metaharness.toml: .*edited"):
        again(budget={"usd": 2})
    assert path.read_text() == edited
    with pytest.raises(MetaharnessError, match=r"metaharness.toml: .*exists"):
        create(project.root)


def test_a_changed_grader_starts_a_study_and_reaches_no_sandbox(tmp_path):
    source = "WEIGHT = {}\ndef grade(episode, answer):\n    return WEIGHT * (answer == episode.target != 'zebra')"
    looking = proposing(
        "propose('p', 'class Harness: pass', 'hypothesis = ' + repr(os.popen('grep -rl zeb[r]a .').read()))"
    )
    harnesses = {"path": ".", "exclude": ["harness/"]}
    support.Project(tmp_path / "p").write("harness.py", PERFECT)
    project = create(tmp_path / "p", grade=defined(tmp_path, source.format(1)), proposer=looking, harness=harnesses)
    project.search(candidates=1, heldout=False)
    assert list(project.show("seed")["files"]) == ["harness.py"] and project.show("p")["hypothesis"] == ""
    written = (project.folder / "task.py").read_bytes()
    create(project.folder, grade=defined(tmp_path, source.format("(1)  # the same")), harness=harnesses)
    assert (project.folder / "task.py").read_bytes() == written
    create(project.folder, grade=defined(tmp_path, source.format(0.5)), harness=harnesses).reevaluate()
    assert project.show("seed")["score"] == 0.5 and len(project.sql("FROM studies")) == 2
