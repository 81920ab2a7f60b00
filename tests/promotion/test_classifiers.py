"""The classifiers that call no model."""

import csv
import random

import pytest

from metaharness.core.resources import bundled
from metaharness.promotion import classifiers
from metaharness.promotion.classifiers import LINEAR, MAJORITY, NEAREST_NEIGHBOUR, predict

pytestmark = pytest.mark.unit


def assert_both_learn(train, cases):
    """`train` and `cases` are lists of (input, label)."""
    answers = predict(*zip(*train, strict=True), [case for case, _ in cases]).answers
    assert answers[NEAREST_NEIGHBOUR] == answers[LINEAR] == [label for _, label in cases]


def test_they_score_what_scikit_learn_does():
    """The counts are those of scikit-learn 1.9.1, with TfidfVectorizer(sublinear_tf=True) on the same terms.

    They come from KNeighborsClassifier(1, metric="cosine") and LinearSVC(). With its default terms it gets 256 and 308.
    """
    with (bundled("tasks") / "diagnosis/diagnosis.csv").open(encoding="utf-8") as file:
        rows = [(row["title"], row["chapter"]) for row in csv.DictReader(file)]
    train = [row for number, row in enumerate(rows) if number % 5]
    titles, chapters = zip(*rows[::5], strict=True)
    answers = predict(*zip(*train, strict=True), titles).answers
    right = {name: sum(map(str.__eq__, found, chapters)) for name, found in answers.items()}
    assert right == {MAJORITY: 55, NEAREST_NEIGHBOUR: 284, LINEAR: pytest.approx(318, abs=2)}


@pytest.mark.parametrize(
    ("first", "second", "like_first", "like_second"),
    [
        ("我的银行卡丢了", "怎么申请退款", "银行卡找不到", "我要退款"),
        ("บัตรของฉันหาย", "ขอคืนเงินได้ไหม", "ทำบัตรหายเมื่อวาน", "อยากคืนเงิน"),
        ("दिल", "दाल", "मेरा दिल", "मेरी दाल"),  # These differ only in a vowel sign.
        ("ПОТЕРЯЛ ПАРОЛЬ", "верните деньги", "потеряла пароли", "ДЕНЬГАМИ"),
        ("well 😀", "well 😡", "so 😀", "so 😡"),
    ],
)
def test_any_script(first, second, like_first, like_second):
    assert_both_learn([(first, "a"), (second, "b")], [(like_first, "a"), (like_second, "b")])


def test_a_word_counts_in_its_own_column():
    train = [
        ({"from": "paris", "to": "rome", "note": None}, "out"),
        ({"from": "rome", "to": "paris", "note": ""}, "in"),
    ]
    cases = [({"from": "oslo", "to": "paris", "note": "x"}, "in"), ({"from": "paris", "to": "oslo"}, "out")]
    assert_both_learn(train, cases)


def test_a_column_of_numbers_is_read_by_size():
    train = [({"id": "x", "kg": str(kg)}, "heavy" if kg >= 500 else "light") for kg in range(0, 1000, 10)]
    cases = [({"id": "x", "kg": kg}, label) for kg, label in [("99.9", "light"), (901, "heavy"), ("1e9", "heavy")]]
    assert_both_learn(train, cases)


def test_with_nothing_to_go_on_each_gives_the_commonest_label():
    for inputs in (["one", "two", "three"], ["?", "!", "..."]):
        answers = predict(inputs, ["Blue", "RED", "red"], ["zzz", [], {"a": None}]).answers
        assert list(answers.values()) == [["red"] * 3] * 3


def test_each_limit_is_told_and_the_answers_stay_good(monkeypatch):
    labels = ["red"] * 30 + ["green"] * 30  # The first rows alone would have one label.
    dice = random.Random(0)
    texts = [f"{label} {dice.random()} " + "filler " * 20 for label in labels]
    assert predict(texts, labels, ["green"]).notes == []

    for name, limit in {"_MAX_ROWS": 20, "_MAX_CHARACTERS": 600, "_LEAST_CHARACTERS": 40, "_MAX_WEIGHTS": 80}.items():
        monkeypatch.setattr(classifiers, name, limit)
    limited = predict(texts, labels, ["green", "red"])
    assert limited.answers[NEAREST_NEIGHBOUR] == limited.answers[LINEAR] == ["green", "red"]
    assert "12 of the 60" in limited.notes[0] and "first 40 characters" in limited.notes[1]

    monkeypatch.setattr(classifiers, "_MAX_LABELS", 1)
    without_linear = predict(texts, labels, ["green"])
    assert LINEAR not in without_linear.answers and "labels" in without_linear.notes[-1]
