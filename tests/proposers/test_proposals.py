"""How a folder that a proposer left becomes a proposal."""

import pytest

from metaharness.core.files.trees import File
from metaharness.proposers.base import read_proposal
from metaharness.proposers.filenames import drop_unportable_files
from metaharness.proposers.manifest import MANIFEST

pytestmark = pytest.mark.unit
HARNESS = {"harness.py": File(b"")}


def tree_of(*names):
    return {name: File(b"") for name in names}


def test_the_manifest_and_secrets_are_no_part_of_the_harness():
    manifest = File(b'parent = "c003"\nhypothesis = " Shorter. "')
    proposal = read_proposal("p", HARNESS | {MANIFEST: manifest} | tree_of(".env", "a/.git/x"), needs_class=True)
    assert (proposal.tree, proposal.parents, proposal.hypothesis) == (HARNESS, ["c003"], "Shorter.")
    assert not proposal.problem


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (tree_of("other.py"), "harness.py"),
        (HARNESS | {MANIFEST: File(b"parents = [")}, "TOML"),
        (HARNESS | {MANIFEST: File(b"parents = [1]")}, "parents"),
    ],
)
def test_an_invalid_proposal_says_what_is_wrong(files, named):
    assert named in read_proposal("p", files, needs_class=True).problem


@pytest.mark.parametrize(
    ("written", "fixes"),
    [
        (b'fixes = ["a1", "b2", "a1"]', ["a1", "b2"]),
        (b'fixes = "a1, b2"', ["a1", "b2"]),
        (b"fixes = [123456, {}]", ["123456"]),
        (b"fixes = [a1,\n  b2]", ["a1", "b2"]),
        (b'fixes = ["a1', ["a1"]),
        (b"fixes: a1 \xff", ["a1"]),
        (b"fixes = " + b"a1 " * 30_000, ["a1"]),
    ],
    ids=["list", "text", "other types", "no quotes", "unclosed", "not TOML", "too long"],
)
def test_no_prediction_makes_a_proposal_invalid(written, fixes):
    manifest = File(b'parents = ["c003"]\n' + written + b'\nhypothesis = "Shorter."')
    proposal = read_proposal("p", HARNESS | {MANIFEST: manifest}, needs_class=True)
    assert (proposal.problem, proposal.parents, proposal.hypothesis) == ("", ["c003"], "Shorter.")
    assert proposal.fixes == fixes


def test_a_command_harness_needs_files_but_no_class():
    assert not read_proposal("p", tree_of("run.sh"), needs_class=False).problem
    assert read_proposal("p", {}, needs_class=False).problem


@pytest.mark.parametrize(
    ("names", "seed", "accepted"),
    [
        (["A/x", "a/y"], [], ["A/x"]),
        (["A", "a"], ["a"], ["a"]),
        (["A", "a"], ["A", "a"], ["A", "a"]),
        ([".gitattributes", ".gitmodules"], [], [".gitattributes"]),
        ([".gitmodules"], [".gitmodules"], [".gitmodules"]),
    ],
)
def test_names_that_git_or_a_filesystem_would_refuse_are_dropped(names, seed, accepted):
    tree, problem = drop_unportable_files(tree_of(*names), tree_of(*seed))
    assert list(tree) == accepted
    assert bool(problem) == (accepted != names)
