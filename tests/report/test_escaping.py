"""Text stays text: in a terminal, in reports, in a spreadsheet, in git and in SQL."""

import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import on_a_terminal
from support.project import Project, harness, proposing
from typer.testing import CliRunner

from metaharness.archive.promotions import promoted_candidate
from metaharness.cli import app
from metaharness.core.text import csv_line, escape_formula, escape_markdown
from metaharness.project import search
from metaharness.project.files import ProjectFiles
from metaharness.project.progress import ProgressDisplay

EVIL = "=1+1\x1b]0;title\x07\x9b2J\u202e\r[bold][/x]<img src=x> | ![a](http://e.test) '); DROP TABLE x; --\n# ```"
RAW = re.compile("\x1b]|[\0\x07\x9b\u202e\r]")


@pytest.fixture(scope="module")
def searched(tmp_path_factory, bubblewrap):
    """A promoted candidate and an invalid one, with that text wherever a proposer or a harness can put it."""
    project = Project(tmp_path_factory.mktemp("text"))
    project.write(
        "task.py",
        """
        def episodes():
            yield from ({"input": n, "split": "search" if n < 2 else "heldout"} for n in range(12))

        def grade(episode, answer):
            return {"score": float(bool(answer)), answer or "none": -1.5}
        """,
    )
    project.write("harness/harness.py", harness("return ''"))
    said = f"{EVIL}\0\ud800"
    good = harness(f"print({EVIL!r}), self.ctx.log(**{{{said!r}: 1}})", f"return {said!r}")
    good += f"def unused():\n    __import__({EVIL.replace('.', '')!r})\n"
    script = f"""
        folder = propose({EVIL.replace("/", "")!r}, {good!r}, {f"hypothesis = {json.dumps(EVIL)}"!r})
        (folder / "<b>[red]`.txt").write_text({EVIL!r})
        propose("HEAD.lock", {f"raise ValueError({said.replace(chr(10), ' ')!r})"!r})
    """
    project.configure(task={"kind": "python"}, sandbox=bubblewrap, proposer=proposing(script))
    events = []
    files = ProjectFiles(project.root, events.append)
    search.search(files, files.config.budget.overridden({"candidates": "2"}), heldout=True)
    assert promoted_candidate(files.archive()).hypothesis == EVIL
    project.events = events
    return project


@pytest.fixture
def run(searched, monkeypatch):
    """A command in this process, which has the slow libraries loaded already."""
    monkeypatch.chdir(searched.root)

    def invoke(*arguments):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout_bytes.decode()

    return invoke


def test_a_terminal_gets_no_escape_code(searched, run, capsys):
    episode = searched.value("SELECT min(episode) FROM episodes")
    commands = [["list"], ["show", "best", "--episodes"], ["trace", "best", episode], ["diff", "seed", "best"]]
    commands += [["show", "best", "--format", "json"], ["sql", "PIVOT metrics ON name USING sum(value)"]]
    for command in commands:
        shown = run(*command)
        assert "[bold][/x]" in shown and not RAW.search(shown), command
    for event in searched.events:
        ProgressDisplay()(event)
    assert "[bold][/x]" in (shown := capsys.readouterr().err) and not RAW.search(shown)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["export", "best", "--patch", "-"], ["sql", "FROM candidates", "--format", "csv"]], ids=["patch", "csv"]
)
def test_raw_formats_are_made_safe_on_a_terminal(searched, command):
    shown = on_a_terminal(searched, *command).decode().replace("\r\n", "\n")
    assert "[bold][/x]" in shown and not RAW.search(shown)


def test_written_pages_hold_no_markup(searched, run):
    for name in ("r.html", "r.json"):
        run("report", "--output", name)
    run("export", "best", "out")
    run("workspace", "room")
    paths = [
        "r.html",
        "r.json",
        "out/metaharness-bundle/report.md",
        "out/metaharness-bundle/README.md",
        "room/BRIEF.md",
    ]
    html, data, report, readme, brief = pages = [(searched.root / path).read_bytes().decode() for path in paths]
    assert all("bold" in page and not RAW.search(page) for page in pages)
    assert "<img" not in html and "<b>" not in html
    assert json.loads(data)["frontier"][0]["hypothesis"] == EVIL
    prose = re.sub(r"(?ms)^(`{3,})(diff|sh)\n.*?^\1$", "", report) + readme.partition("New beside")[2]
    assert not re.search(r"(?<!\\)(<[^=]|\[|://)", prose) and "\n# `" not in prose
    assert {line.count("|") for line in brief.splitlines() if line.startswith("| c0")} == {9}


def test_git_and_sql_keep_it_as_data(searched):
    assert searched.value("SELECT hypothesis FROM candidates WHERE id = 'c001'") == EVIL
    assert searched.rows("SELECT DISTINCT name, value FROM metrics WHERE candidate = 'c001'") == [(f"{EVIL}\0?", -1.5)]
    branches = searched.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()
    assert branches == ["candidate/c000", "candidate/c001", "candidate/c002", "promoted"]
    assert "[bold]" in (log := searched.git("log", "--all")) and not RAW.search(log)
    searched.git("fsck", "--strict")


def test_a_spreadsheet_gets_no_formula(run):
    query = """SELECT '=1+1' AS "@a", '-5' AS b, -5 AS c, -1.5e-9::DOUBLE AS d, '-5+A1' AS e, chr(9) || 'x' AS f"""
    shown = run("sql", query, "--format", "csv")
    assert list(csv.reader(io.StringIO(shown))) == [
        ["'@a", *"bcdef"],
        ["'=1+1", "-5", "-5", "-1.5e-09", "'-5+A1", "'\tx"],
    ]


@given(st.lists(st.text('=+-@\t\r\n ",;a', max_size=4), min_size=1, max_size=3))
def test_no_cell_breaks_out_or_starts_a_formula(cells):
    (row,) = csv.reader(io.StringIO(csv_line(list(map(escape_formula, cells))), newline=""))
    assert [cell.removeprefix("'") for cell in row] == cells
    assert not any(cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@")) for cell in row)


def test_markdown_leaves_prices_alone():
    assert [escape_markdown(text) for text in ("$1,000.50", "$x$ ~~y~~")] == ["$1,000.50", r"\$x\$ \~\~y\~\~"]
