"""`Project.create` copies a grading function, with all that it uses, into a task file."""

from decimal import Decimal

import pytest
from support.created import create, defined

from metaharness import Episode, MetaharnessError
from metaharness.project.scaffold.grader_source import task_file_for

pytestmark = pytest.mark.unit


def test_a_grader_is_copied_with_what_it_uses(tmp_path):
    grade = defined(
        tmp_path,
        """
        import functools, re, xml.dom.minidom
        import numpy as np
        from collections import Counter
        from decimal import Decimal
        from math import isclose as near

        STOP, WORD, LIMITS = {"the", "a", "an"}, re.compile("[a-z]+", re.I), {"x": (np.float32(0.5), Decimal("1.10"))}
        bonus = 1

        def doubled(function):
            @functools.wraps(function)
            def wrapper(*arguments):
                return 2 * function(*arguments)
            return wrapper

        @doubled
        def depth(n: "Unknown", extra=bonus):
            return extra if n == 0 else depth(n - 1)

        @functools.cache
        def words(text):
            return Counter(word for word in WORD.findall(text) if word not in STOP)

        def make(scale):
            tag = lambda text: xml.dom.minidom.parseString(text).firstChild.tagName
            def inner(episode, answer, *, power):
                said = '''two
        lines'''
                return [scale**power, depth(2), dict(words(answer)), tag("<b/>"), near(1, 1), LIMITS, said]
            return inner

        bonus = 5
        grade = functools.partial(make(3), power=2)
        """,
    )
    exec(task_file_for(grade), copy := {})
    expected = [9, 8, {"Cat": 1}, "b", True, {"x": (0.5, Decimal("1.10"))}, "two\nlines"]
    assert copy["grade"](Episode(""), "the Cat") == grade(Episode(""), "the Cat") == expected
    assert "['a', 'an', 'the']" in task_file_for(grade)


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("import pandas; table = pandas.DataFrame()", "table", "`table`.*DataFrame"),
        ("class Own: pass", "Own", "`Own`.*class"),
        ("import support.docs", "support.docs", "`support`.*installed"),
        ("import os; KEY = os.environ['TEST_KEY']", "KEY", "`KEY`.*password"),
        ("", "later", "`later`.*defined"),
        ("calls = 0", "global calls; calls += 1", "changes `calls`"),
        ("f, g = lambda: 1, lambda: 2", "g()", "lambdas"),
        ("exec('def f(): pass')", "f()", "source of `f`"),
    ],
)
def test_a_grader_that_cannot_be_copied(tmp_path, top, body, message):
    with pytest.raises(MetaharnessError, match=message):
        create(tmp_path / "p", grade=defined(tmp_path, f"{top}\ndef grade(episode, answer):\n    {body}"))
    assert not (tmp_path / "p/metaharness.toml").exists()


def test_a_graders_names_do_not_collide_in_its_file():
    def clip(value):
        return max(0, value)

    def within(max):
        return lambda distance: clip(max - distance)

    near, far = within(1), within(9)

    def grade(answer, target):
        return near(abs(answer - target)) + far(abs(answer - target))

    written = {}
    exec(task_file_for(lambda episode, answer: grade(answer, episode)), written)
    assert [written["grade"](5, answer) for answer in (5, 8, 50)] == [10, 6, 0]
