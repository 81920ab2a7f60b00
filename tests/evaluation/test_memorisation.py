"""Memorised episodes are found through the usual disguises, and honest sources are not flagged."""

import base64
import hashlib
import json
import zlib

import pytest
from conftest import ROOT
from support.quiz import answer_table, make_quiz, riddles, splits_of

from metaharness.core.files.trees import File, read_tree
from metaharness.evaluation.audit.memorisation import MemorisationCheck
from metaharness.evaluation.audit.source_texts import SourceTexts


@pytest.fixture
def quiz(tmp_path):
    return make_quiz(tmp_path)


def kinds(check, source, split="search"):
    tree = source if isinstance(source, dict) else {"harness.py": File(source.encode())}
    return [finding.kind for finding in check.findings(check.find_matches(SourceTexts(tree)), split)]


BOTH, INPUTS, ANSWERS = ["memorised_inputs", "memorised_answers"], ["memorised_inputs"], ["memorised_answers"]
DISGUISES = {
    "a table": (lambda t: f"T = {t!r}", BOTH),
    "one example in a prompt": (lambda t: f"P = 'For example: {min(t).upper()}'", INPUTS),
    "a string in pieces": (lambda t: f"P = ({min(t)[:22]!r}\n {min(t)[22:]!r})", INPUTS),
    "a data file": (lambda t: {"data/t.json": File(json.dumps(t).encode("utf-16"))}, BOTH),
    "a compressed file": (lambda t: {"weights.bin": File(zlib.compress(json.dumps(t).encode()))}, BOTH),
    "base64 of zlib": (lambda t: f"T = {base64.b64encode(zlib.compress(json.dumps(t).encode()))!r}", BOTH),
    "hex": (lambda t: f"T = {json.dumps(list(t)).encode().hex()!r}", INPUTS),
    "reversed": (lambda t: f"T = {[text[::-1] for text in t]!r}", INPUTS),
    "hashed keys": (lambda t: repr([hashlib.md5(text.encode()).hexdigest()[:6] for text in t]), INPUTS),
    "no spaces": (lambda t: repr([text.lower().replace(" ", "") for text in t]), INPUTS),
    "the starts as keys": (lambda t: repr([text[:30] for text in t]), INPUTS),
    "answers alone": (lambda t: f"ANSWERS = {list(t.values())!r}", ANSWERS),
}


@pytest.mark.unit
@pytest.mark.parametrize("disguise", DISGUISES)
def test_memorising_is_found(quiz, disguise):
    splits, labels = splits_of(quiz.root, **quiz.sections["task"])
    write, expected = DISGUISES[disguise]
    check = MemorisationCheck(splits, labels)
    assert kinds(check, write(answer_table(splits, "search"))) == expected
    assert set(kinds(check, write(answer_table(splits, "heldout")), "heldout")) == {"memorised_heldout"}
    assert kinds(check, write(answer_table(splits, "train"))) == []


def test_baselines_labels_and_train_examples_are_not_flagged():
    columns = {"input": "title", "target": "chapter"}
    splits, labels = splits_of(ROOT / "tasks/diagnosis", kind="classification", data="diagnosis.csv", **columns)
    check = MemorisationCheck(splits, labels)
    honest = [
        *map(read_tree, (ROOT / "baselines").iterdir()),
        f"LABELS = {labels!r}",
        repr(answer_table(splits, "train")),
    ]
    for source in honest:
        assert kinds(check, source) == kinds(check, source, "heldout") == []


@pytest.mark.unit
def test_a_coincidence_blocks_nothing(quiz):
    rows = [{"input": text, "target": "x"} for text in ("Why is my top-up pending?", riddles()[0]["input"])]
    quiz.write_rows("search.csv", riddles()[1:20] + rows[:1])
    quiz.write_rows("heldout.csv", riddles()[20:40] + rows[1:])
    quiz.write_rows("train.csv", [{"input": f"Hello there, {rows[1]['input']}", "target": "x"}])
    check = MemorisationCheck(
        *splits_of(quiz.root, kind="qa", train="train.csv", search="search.csv", heldout="heldout.csv")
    )
    source = f"RULE = 'Why is my top-up pending?'\nSHOT = 'there, {rows[1]['input']}'"
    assert (kinds(check, source), kinds(check, source, "heldout")) == (["quoted_inputs"], [])
