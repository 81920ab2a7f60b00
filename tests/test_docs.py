"""The docs' examples run, and their tables name what the code has."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from support.docs import PAGES, blocks, write_files
from support.project import Project, tickets

from metaharness.core import config
from metaharness.core.config.section import KindSection


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_project_files_are_valid(page):
    for block in blocks(page, "toml"):
        config.Config.model_validate({"task": {"kind": "qa", "data": "rows.csv"}} | tomllib.loads(block))


def test_every_key_is_documented():
    sections = [*config.Section.__subclasses__(), *KindSection.__subclasses__()]
    sections = [kind for kind in sections if kind not in (config.Config, KindSection)]
    assert [key for kind in sections for key in kind.all_keys() if f"`{key}`" not in PAGES["configuration.md"]] == []


def test_the_python_task(tmp_path):
    project = Project(tmp_path).configure(**tomllib.loads(blocks("tasks.md", "toml")[1]), sandbox={"kind": "process"})
    write_files(project, "tasks.md")
    project.run("search", "--candidates", 0)
    shown = project.json("show", "seed")
    assert shown["score"] == 1 and shown["metrics"]["questions"] > 10


def test_the_harness_and_the_queries(project, serve):
    write_files(project, "harnesses.md")
    model = serve(lambda asked: asked.prompt.split()[-2] if "\n" in asked.prompt else "red")
    assert "Promoted" in project.configure(model=model.settings()).run("search").stdout
    assert [len(project.rows(query)) for query in blocks("sql.md", "sql")] == [3, 20]
    views = re.findall(r"^\| `(\w+)` \| `(\w+, [\w, ]+)`", PAGES["sql.md"], re.M)
    assert len(views) > 10
    for view, columns in views:
        assert set(columns.split(", ")) | {"study"} == {row[0] for row in project.rows(f"DESCRIBE {view}")} | {"study"}


def test_the_tests_that_are_named_exist():
    tests = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", PAGES["failures.md"])
    assert len(named) > 13 and [name for name in named if f"def {name}(" not in tests] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)(?:docs/)?((?:[\w-]+\.md)?)(?:#([\w-]+))?\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[target or page], re.M)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_the_quickstart(tmp_path, serve):
    """With a scripted model in place of the local one."""
    server, project = serve(lambda asked: asked.prompt.split()[-1], strict=False), Project(tmp_path)
    project.write_rows("tickets.csv", [{"text": row["text"], "category": row["label"]} for row in tickets(40)])
    for line in "".join(blocks("quickstart.md", "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            project = Project(tmp_path / arguments[0])
            project.sections = tomllib.loads((project.root / "metaharness.toml").read_text())
            project.configure(model=server.settings(), sandbox={"kind": "process"})
        else:
            project.run(*arguments)
    assert len(project.json("list")) == 6 and (project.root / "my-harness/harness.py").exists()
    assert "Candidates by episodes" in (project.root / "report.html").read_text()
