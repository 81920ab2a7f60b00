"""Attempts to reach the network or the grader are found in sources and traces."""

import pytest

from metaharness.core.files.trees import File
from metaharness.evaluation.audit.access import attempts_in_source, attempts_in_trace
from metaharness.evaluation.audit.review import review

pytestmark = pytest.mark.unit


def kinds(findings):
    return [finding.kind for finding in findings]


def test_code_that_names_the_data_or_fetches_is_flagged_and_a_comment_is_not():
    code = b"open('quiz.csv')\nurlopen('http://127.0.0.1/x')"
    source = {"harness.py": File(code)}
    assert kinds(attempts_in_source(source, ["quiz.csv"], network=False)) == ["grader_attempt", "network_attempt"]
    assert kinds(attempts_in_source(source, ["quiz.csv"], network=True)) == ["grader_attempt"]
    assert attempts_in_source({"harness.py": File(b"# open('quiz.csv')")}, ["quiz.csv"], network=False) == []


def test_a_verifier_path_is_flagged_once_unless_the_episode_mentions_it():
    trace = [{"kind": "action", "name": "exec", "arguments": {"command": "cat /tests/test.sh"}}] * 2
    assert kinds(attempts_in_trace(trace, "Fix the bug.", network=False)) == ["grader_attempt"]
    assert attempts_in_trace(trace, "Make /tests/test.sh pass.", network=False) == []


def test_a_review_lists_only_what_is_new():
    parent = {"harness.py": File(b"import json")}
    child = {"harness.py": File(b"import json, subprocess as sp\nsp.run(['sh', '-c', 'ls | wc'])")}
    expected = {"needs": [], "imports": ["subprocess"], "runs": ["ls", "sh", "wc"], "addresses": []}
    assert review(child, [parent]) == expected
