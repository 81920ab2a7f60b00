"""The tuner, and the knobs that it finds in a harness."""

import pytest
from support.project import harness

from metaharness.core.files.trees import File
from metaharness.proposers.tuner import TunerKind
from metaharness.proposers.tuner.knobs import find_knobs, find_suggestions, set_knobs

SOURCE = """\ufeff# é\r
import typing
NOTE = "é"; DEPTH: typing.Literal[-1, 2, None] = 2  # keep me
STYLE: Literal["a", "b"] = (
    "a"
)
FAST = True
slow = False
COUNT: int = 3
def inner():
    LOCAL: Literal[1, 2] = 1
"""
KNOBBED = harness(
    "n = int(episode.input.split()[1])",
    "return episode.input.split()[WORD] if n % 5 < REACH + 2 * BOLD else 'red'",
    top="from typing import Literal\nWORD: Literal[0, 1, -1] = 0\nREACH: Literal[1, 3] = 1\nBOLD = False",
)


@pytest.mark.unit
def test_knobs_are_found_and_nothing_else_is_rewritten():
    tree = {"harness.py": File(SOURCE.encode()), "broken.py": File(b"def ("), "data.txt": File(b"X = True")}
    knobs = find_knobs(tree)
    assert [(knob.name, knob.choices, knob.current) for knob in knobs] == [
        ("DEPTH", ("-1", "2", "None"), 1),
        ("STYLE", ('"a"', '"b"'), 0),
        ("FAST", ("False", "True"), 1),
    ]
    expected = SOURCE.replace("= 2  #", "= None  #").replace('    "a"', '    "b"').replace("= True", "= False")
    assert set_knobs(tree, knobs, [2, 1, 0]) == tree | {"harness.py": File(expected.encode())}


@pytest.mark.unit
def test_a_suggestion_leaves_out_what_is_no_choice_of_a_knob():
    suggested = "TRY_FIRST = [{'STYLE': 'b', 'DEPTH': None}, {'DEPTH': 7, 'GONE': 1, 'FAST': False, **more}, other]"
    tree = {"harness.py": File(f"{SOURCE}{suggested}".encode())}
    assert find_suggestions(tree, find_knobs(tree)) == [{0: 2, 1: 1}, {2: 0}]


@pytest.mark.slow
def test_the_tuner_is_the_default_never_repeats_and_stops_when_done(project):
    project.write("harness/harness.py", KNOBBED)
    done = project.run("search")
    assert TunerKind.finished_reason in done.stderr.lower()
    assert project.rows("SELECT status, count(*) FROM candidates GROUP BY 1") == [("evaluated", 12)]
    assert project.json("show", "promoted")["hypothesis"] == "WORD = -1, REACH = 3, BOLD = True"


@pytest.mark.slow
def test_a_continued_search_makes_the_same_choices(project):
    project.write("harness/harness.py", KNOBBED)
    project.run("search", "--candidates", 6, "--no-heldout")
    whole = project.rows("SELECT hypothesis FROM candidates")
    project.state.rename(project.root / "set-aside")
    for count in (3, 6):
        project.run("search", "--candidates", count, "--no-heldout", fresh=True)
    assert project.rows("SELECT hypothesis FROM candidates") == whole
