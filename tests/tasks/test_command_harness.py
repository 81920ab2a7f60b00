"""Harnesses that are commands, and seeds that are whole repositories."""

import json
import subprocess

import pytest
from support.command_projects import LAST_WORD, folders_project, rows_project
from support.project import proposing
from support.tasks import (
    mentions,
)


@pytest.fixture
def rows(tmp_path):
    return rows_project(tmp_path)


@pytest.fixture
def folders(tmp_path):
    return folders_project(tmp_path)


def evaluate(project, status=0):
    return project.run("search", "--candidates", 0, status=status)


def git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.run(["git", *identity, *arguments], cwd=project.root, check=True, capture_output=True).stdout


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"], indirect=True)
def test_a_command_harness_on_a_table(project, sandbox):
    script = (
        'read -r line; echo thinking >&2; echo mine > notes; cat AGENTS.md; echo x > "$METAHARNESS_SOURCE/x" || true'
    )
    project.write("harness/run.sh", f"#!/bin/sh\n{script}").chmod(0o755)
    project.write("harness/AGENTS.md", "red\n")
    (project.root / "harness/harness.py").unlink()
    project.configure(harness={"command": ["./run.sh"]}, sandbox=sandbox)
    project.write("better/run.sh", f"#!/bin/sh\ntest ! -e notes || exit 3; echo mine > notes; {LAST_WORD}").chmod(0o755)
    project.run("submit", "better")
    assert [row["score"] for row in project.json("list")] == [0.25, 1]
    printed = "".join(event["text"] for event in project.traces("c000")[0] if event["kind"] == "output")
    assert printed.startswith("thinking\n") and ("Read-only" in printed or "Permission denied" in printed)


@pytest.mark.parametrize(
    ("command", "facts"),
    [
        (["no-such-program"], ["no-such-program"]),
        ("echo it broke >&2; exit 7", ["status 7", "it broke"]),
    ],
)
def test_a_command_that_fails_says_why(rows, command, facts):
    assert mentions(evaluate(rows.configure(harness={"command": command}), status=2).stderr, *facts)


def test_a_repository_as_the_seed(folders):
    project = folders.configure(harness={"path": ".", "command": ["sh", "harness/run.sh"], "exclude": ["rows.csv"]})
    for name in (
        "AGENTS.md",
        "src/a.py",
        "build/out",
        "src/debug.log",
        "src/keep.log",
        "mine",
        ".env",
        "src/.env.local",
    ):
        project.write(name, name)
    project.write(".gitignore", "build/\n*.log\n")
    project.write("src/.gitignore", "!keep.log\n")
    (project.root / "CLAUDE.md").symlink_to("AGENTS.md")
    git(project, "init")
    project.write(".git/info/exclude", "mine\n")
    project.write("src/tracked.log", "")
    git(project, "add", "-f", "src/tracked.log")
    evaluate(project)
    kept = [".gitignore", "AGENTS.md", "CLAUDE.md", "harness/run.sh", "src/.gitignore", "src/a.py", "src/keep.log"]
    kept.append("src/tracked.log")
    assert list(project.json("show", "seed")["files"]) == kept

    for command in (["workspace", "desk"], ["report", "-o", "r.md"], ["export", "seed", "out"], ["init", "--skill"]):
        project.run(*command)
    evaluate(project)
    assert project.rows("SELECT id FROM candidates") == [("c000",)]  # what we wrote there is no part of the seed
    assert b".metaharness" not in git(project, "status", "--short")


def test_editable_bounds_a_proposal(rows):
    for name in ("AGENTS.md", "docs/AGENTS.md", "skills/a/SKILL.md"):
        rows.write(f"harness/{name}", "text")
    proposer = proposing("""
        for name, change in {
            "within": "echo new > AGENTS.md; rm -r skills/a; mkdir skills/b; echo new > skills/b/SKILL.md",
            "changes": "echo true >> run.sh",
            "adds": "echo new > other",
            "deletes": "rm docs/AGENTS.md",
            "marks": "chmod +x run.sh",
        }.items():
            subprocess.run(["cp", "-r", "archive/candidates/c000/source", f"proposals/{name}"])
            subprocess.run(change, shell=True, cwd=f"proposals/{name}")
        assert "AGENTS.md, skills/" in open("BRIEF.md").read()
    """)
    rows.configure(harness={"editable": ["AGENTS.md", "skills/"]}, proposer=proposer)
    rows.run("search", "--candidates", 5, "--no-heldout")
    found = {
        name: (status, reason) for name, status, reason in rows.rows("SELECT name, status, reason FROM candidates")
    }
    assert found["within"] == ("evaluated", "") and rows.value("SELECT failure FROM iterations") == ""
    for name, file in {"changes": "run.sh", "adds": "other", "deletes": "docs/AGENTS.md", "marks": "run.sh"}.items():
        status, reason = found[name]
        assert status == "invalid"
        assert mentions(reason, f" {file}", "AGENTS.md, skills/")


def test_a_command_is_given_the_train_examples(project):
    project.write("harness/run.sh", 'wc -l < "$METAHARNESS_TRAIN_FILE"; cat "$METAHARNESS_LABELS_FILE"')
    evaluate(project.configure(harness={"command": "sh run.sh"}))
    count, labels = project.value("SELECT DISTINCT answer FROM episodes").split("\n")
    assert (int(count), json.loads(labels)) == (20, ["amber", "blue", "green", "red"])
