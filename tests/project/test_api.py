"""The Python API, as a script or a notebook uses it."""

import asyncio
import functools
import json
import os
import re
import runpy
import signal
import sys
import textwrap
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support import project as support
from support.docs import PAGES, blocks
from support.project import PERFECT, eventually, harness, proposing, tickets

import metaharness
from metaharness import Episode, MetaharnessError, Project
from metaharness.project.capture import task_file

SETTINGS = {"model": None, "sandbox": {"kind": "process"}}


def exact(episode, answer):
    return answer == episode.target


def create(folder, rows=20, seed=support.ALWAYS_RED, grade=exact, **settings):
    support.Project(folder).write("harness/harness.py", seed)
    frame = pd.DataFrame(tickets(rows))
    return Project.create(folder, frame, input="text", target="label", grade=grade, settings=SETTINGS | settings)


def defined(tmp_path, source):
    """`grade`, from a script of its own."""
    path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
    path.write_text(textwrap.dedent(source))
    exec(compile(path.read_text(), path, "exec"), scope := {"__name__": "__main__"})
    return scope["grade"]


@pytest.mark.slow
def test_the_manuals_example_and_then_the_command_line(tmp_path, serve, monkeypatch):
    model = serve(
        lambda asked: re.findall(r" is (\w+)", asked.prompt)[-1] if str(asked.body).count("ticket") > 1 else "red"
    )
    script = "".join(blocks("python.md", "python"))
    script = re.sub(r"model = \{.*", f"model = {model.settings()}", script)
    script = script.replace('"model": model', '"model": model, "sandbox": {"kind": "process"}')
    folder = support.Project(tmp_path)
    folder.write_rows("tickets.csv", tickets(40))
    monkeypatch.chdir(tmp_path)
    left = runpy.run_path(str(folder.write("script.py", script)), run_name="__main__")
    assert left["scores"].max() == 1 and len(left["hardest"]) == 12 and left["events"][0]["kind"] == "input"
    assert "Promoted" in (tmp_path / "report.html").read_text() and (tmp_path / "exported/harness.py").exists()
    calls, run = len(model.asked), support.Project(tmp_path / "run")
    assert "Promoted" in run.run("search", "--candidates", 2).stdout
    assert len(model.asked) == calls and run.value("SELECT count(*) FROM studies") == 1
    methods = [name for name in dir(Project) if not name.startswith("_")]
    assert [name for name in methods if not re.search(rf"[`.]{name}[(`]", PAGES["python.md"])] == []


def test_by_hand_inside_a_running_loop(tmp_path, capsys):
    project = create(tmp_path / "p", 40, promotion={"promote": "ask"})
    assert project.candidates()["score"].empty
    better = support.Project(tmp_path).write("better/harness.py", PERFECT).parent

    async def cell():
        return project.submit(better, hypothesis="The last word."), project.heldout()

    identifier, outcome = asyncio.run(cell())
    assert (identifier, outcome.best, outcome.promoted) == ("c001", "c001", None) and "waits" in outcome.summary
    assert "c001 better: score 1.000" in capsys.readouterr().err
    assert project.promote().promoted == "c001"
    assert project.frontier()[["id", "score", "promoted"]].to_numpy().tolist() == [["c001", 1, True]]
    assert project.diff("seed", "promoted")["files"][0]["path"] == "harness.py"
    assert {run["split"] for run in project.show("best")["results"]} == {"search"}
    assert "unsealed" not in str(project.report()["caveats"])
    assert {run["split"] for run in project.show("best", unseal=True)["results"]} == {"search", "heldout"}
    assert "unsealed" in str(project.report()["caveats"])
    frame = project.sql("FROM (VALUES (9007199254740993, '007', 'NA', [1]), (NULL, '1', NULL, [])) t(n, a, b, n)")
    assert frame.iloc[0].tolist() == [2**53 + 1, "007", "NA", [1]] and frame.columns.is_unique
    for call, message in (
        (lambda: project.show("betterr"), "Did you mean `better`"),
        (lambda: project.search(usd="lots"), "^usd: "),
        (lambda: project.heldout(["c001"]), "in place of text"),
        (lambda: project.export("best", tmp_path / ("x" * 300)), "too long"),
        (lambda: Project(tmp_path), "no metaharness.toml"),
    ):
        with pytest.raises(MetaharnessError, match=message):
            call()


def test_an_interrupt_in_a_notebook_stops_the_search_and_nothing_else(tmp_path):
    flag = tmp_path / "started"
    slow = f"if not os.path.exists({str(flag)!r}): open({str(flag)!r}, 'w').close(); time.sleep(60)"
    project = create(tmp_path / "p", seed=harness(slow, "return 'red'", top="import os, time"))

    async def cell():
        return project.search(candidates=0)

    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    before, loop = (os.getcwd(), list(sys.path), signal.getsignal(signal.SIGTERM)), asyncio.new_event_loop()  # noqa: PTH109
    try:
        threading.Thread(target=lambda: eventually(flag.exists) and os.kill(os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            loop.run_until_complete(cell())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert (os.getcwd(), sys.path, signal.getsignal(signal.SIGTERM)) == before  # noqa: PTH109
        assert project.candidates()["status"].tolist() == ["pending"]
        assert loop.run_until_complete(cell()).best == "c000"
    finally:
        signal.signal(signal.SIGINT, former)
        loop.close()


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


@pytest.mark.slow
def test_a_task_files_helpers_count_on_every_call(tmp_path):
    files = support.Project(tmp_path).configure(
        task={"kind": "python", "data": "rows.csv"}, sandbox={"kind": "process"}
    )
    files.write("harness/harness.py", PERFECT)
    files.write("task.py", "from marks import MARK\ndef grade(episode, answer):\n    return MARK")
    files.write_rows("rows.csv", [{"input": n} for n in range(8)])
    project = Project(tmp_path, progress=False)
    for mark in (1, 0.5):
        files.write("marks.py", f"MARK = {mark}")
        project.search(candidates=0, heldout=False)
        assert project.show("seed")["score"] == mark and "marks" not in sys.modules
    assert "changed" not in files.run("search", "--candidates", 0, "--no-heldout").stderr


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
    exec(task_file(grade), copy := {})
    expected = [9, 8, {"Cat": 1}, "b", True, {"x": (0.5, Decimal("1.10"))}, "two\nlines"]
    assert copy["grade"](Episode(""), "the Cat") == grade(Episode(""), "the Cat") == expected
    assert "['a', 'an', 'the']" in task_file(grade)


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("import pandas; table = pandas.DataFrame()", "table", "`table`, and a DataFrame"),
        ("class Own: pass", "Own", "a class of your own"),
        ("import support.docs", "support.docs", "`support`, which is not installed"),
        ("import os; KEY = os.environ['TEST_KEY']", "KEY", "`KEY`, which holds a key"),
        ("", "later", "`later`, which is not defined"),
        ("calls = 0", "global calls; calls += 1", "changes `calls`"),
        ("f, g = lambda: 1, lambda: 2", "g()", "several lambdas"),
        ("exec('def f(): pass')", "f()", "source of `f`"),
    ],
)
def test_a_grader_that_cannot_be_copied(tmp_path, top, body, message):
    with pytest.raises(MetaharnessError, match=message):
        create(tmp_path / "p", grade=defined(tmp_path, f"{top}\ndef grade(episode, answer):\n    {body}"))
    assert not (tmp_path / "p/metaharness.toml").exists()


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
    episodes = metaharness.project.state.Project(project.folder).task().episodes
    first = {"text": "NA", "big": 2**60, "single": 0.1, "flag": True, "nested": {"a": [1, 2], "b": [None, "é\u2028"]}}
    assert json.dumps([episodes[0].input, episodes[0].target]) == json.dumps([first, 0])
    assert [episode.input["text"] for episode in episodes] == list(frame["text"])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *((missing, "is missing") for missing in (None, np.nan, pd.NA, pd.NaT)),
        (" ", "is empty"),
        ([np.nan], "holds nan"),
        ({1: 2}, "holds a dict whose keys"),
        (pd.Timestamp(0), "holds a Timestamp"),
        (b"x", "holds a bytes"),
    ],
    ids=str,
)
def test_a_value_that_cannot_be_kept_is_named(tmp_path, cell, message):
    frame = pd.DataFrame({"input": ["a", "b"], "target": pd.Series(["x", cell], dtype=object)}).set_axis([5, 7])
    with pytest.raises(MetaharnessError, match=f"row 7: 'target' {message}"):
        Project.create(tmp_path / "p", frame)
    assert list(tmp_path.iterdir()) == []


def test_creating_again_loses_nothing(tmp_path, project):
    again = functools.partial(create, tmp_path / "p", grade=None)
    path = again().folder / "metaharness.toml"
    assert 'kind = "classification"' in path.read_text()
    with pytest.raises(MetaharnessError, match=r"^settings: unknown key `budget.candidats`"):
        again(budget={"candidats": 1})
    with pytest.raises(MetaharnessError, match=r"^the DataFrame: the \w+ split has fewer"):
        again(rows=3)
    assert len((path.parent / "episodes.jsonl").read_text().splitlines()) == 20
    path.write_text(edited := path.read_text() + "[budget]\nusd = 1\n")
    again(rows=24)
    with pytest.raises(MetaharnessError, match="edited by hand"):
        again(budget={"usd": 2})
    assert path.read_text() == edited
    with pytest.raises(MetaharnessError, match="already exists"):
        create(project.root)


def test_a_graders_names_do_not_collide_in_its_file():
    def clip(value):
        return max(0, value)

    def within(max):
        return lambda distance: clip(max - distance)

    near, far = within(1), within(9)

    def grade(answer, target):
        return near(abs(answer - target)) + far(abs(answer - target))

    written = {}
    exec(task_file(lambda episode, answer: grade(answer, episode)), written)
    assert [written["grade"](5, answer) for answer in (5, 8, 50)] == [10, 6, 0]
