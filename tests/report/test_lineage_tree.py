"""Candidates as a tree, for `list --tree` and the viewer."""

import pytest
from support.reports import with_a_winner

from metaharness.report.builders.candidates import lineage_tree
from metaharness.report.renderers.wording import tree_branches

pytestmark = pytest.mark.unit


@pytest.fixture(scope="module")
def candidate(tmp_path_factory):
    """Return a function that makes a listed candidate."""
    example = with_a_winner(tmp_path_factory.mktemp("won")).report().candidates[0]

    def make(candidate_id, parents, score=None):
        return example.model_copy(update={"id": candidate_id, "parents": parents, "score": score})

    return make


def test_each_candidate_is_under_its_first_listed_parent(candidate):
    parents = {"a": [], "b": ["a"], "c": ["gone", "a", "b"], "d": ["b"], "e": ["gone"], "f": ["c"]}
    tree = lineage_tree([candidate(name, its_parents) for name, its_parents in parents.items()])
    drawn = [branch + node.id for branch, node in zip(tree_branches(tree), tree, strict=True)]
    assert drawn == ["a", "├─ b", "│  └─ d", "└─ c", "   └─ f", "e"]


def test_a_long_line_of_descent_stays_narrow(candidate):
    tree = lineage_tree([candidate(str(number), [str(number - 1)], score=number) for number in range(2000)])
    assert max(map(len, tree_branches(tree))) < 40
    assert (tree[-1].depth, tree[-1].change) == (1999, 1)
