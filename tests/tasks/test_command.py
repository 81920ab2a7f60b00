"""Command harnesses, seeds that are repositories, and the `command` task."""

import json
import subprocess

import pytest
from support.project import Project, harness, proposing

LAST_WORD = "read -r line; echo ${line##* }"


@pytest.fixture
def rows(tmp_path):
    """Eight rows, and a harness that answers with the last word of each."""
    project = Project(tmp_path / "project")
    project.write_rows("rows.csv", [{"input": f"row {n} says w{n}", "target": f"w{n}", "more": n} for n in range(8)])
    project.write("harness/run.sh", LAST_WORD)
    task = {"kind": "command", "data": "rows.csv", "command": "true"}
    return project.configure(task=task, harness={"command": ["sh", "run.sh"]}, sandbox={"kind": "process"})


@pytest.fixture
def folders(rows):
    """Four folders, in each of which n.txt is to be doubled."""
    for n in range(4):
        rows.write(f"cases/case-{n}/instruction.md", "Double the number.")
        rows.write(f"cases/case-{n}/n.txt", f"{n}\n")
        rows.write(f"cases/case-{n}/stale.txt", "old")
        rows.write(f"cases/case-{n}/expected.txt", f"{2 * n}\n")
    rows.write("harness/run.sh", "ls; read -r n < n.txt; echo $((2 * n)) > n.txt; rm stale.txt")
    rows.write("grade.sh", "ls; diff expected.txt n.txt")
    return rows.configure(task={"data": "cases", "command": "sh grade.sh"})


def evaluate(project, status=0):
    return project.run("search", "--candidates", 0, status=status)


def grades(project, candidate="c000"):
    return [trace[-1] for trace in project.traces(candidate)]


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
    ("command", "said"),
    [
        (["no-such-program"], "the command cannot be run"),
        ("echo it broke >&2; exit 7", "exited with status 7: it broke"),
    ],
)
def test_a_command_that_fails_says_why(rows, command, said):
    assert said in evaluate(rows.configure(harness={"command": command}), status=2).stderr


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
        assert "only what matches: AGENTS.md, skills/" in open("BRIEF.md").read()
    """)
    rows.configure(harness={"editable": ["AGENTS.md", "skills/"]}, proposer=proposer)
    rows.run("search", "--candidates", 5, "--no-heldout")
    found = {
        name: (status, reason) for name, status, reason in rows.rows("SELECT name, status, reason FROM candidates")
    }
    assert found["within"] == ("evaluated", "") and rows.value("SELECT failure FROM iterations") == ""
    for name, file in {"changes": "run.sh", "adds": "other", "deletes": "docs/AGENTS.md", "marks": "run.sh"}.items():
        assert found[name] == ("invalid", f"differs from the seed in {file}, and may change only AGENTS.md, skills/")


@pytest.mark.parametrize(
    ("command", "more", "score", "metrics"),
    [
        ('test "$(cat)" = "$(cat $METAHARNESS_TARGET_FILE)"', {}, 1, {}),
        ("echo 3 passed; exit 1", {}, 0, {}),
        ("cd . && ./solution.sh", {}, 0, {}),
        ("echo checking; echo 0.25", {}, 0.25, {}),
        ("echo 0.25; exit 1", {}, 0, {}),
        ("echo 0.25; exit 1", {"score": "output"}, 0.25, {}),
        ("echo 42", {"score": "status"}, 1, {}),
        ("echo 42", {"score_range": [0, 100]}, 42, {}),
        ("""printf 'log\\n{\\n "score": 0.5,\\n "steps": 3, "why": "half"\\n}\\n'""", {}, 0.5, {"steps": 3}),
    ],
)
def test_how_a_grader_gives_its_score(rows, command, more, score, metrics):
    evaluate(rows.configure(task={"command": command, "sizes": {"search": 2}} | more))
    shown = rows.json("show", "seed")
    assert (shown["score"], shown["metrics"], shown["failed"]) == (score, metrics, 0)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo 42", "outside the score range"),
        ("echo nan", "not a finite number"),
        ("""echo '{"passed": 3}'""", "printed no score"),
        ("echo score: 0.0", "printed no score"),
        ("./absent.sh", "the grader cannot be run"),
    ],
)
def test_a_grader_that_gives_no_score_is_bad_input(rows, command, said):
    error = evaluate(rows.configure(task={"command": command, "sizes": {"search": 2}}), status=2).stderr
    assert said in error and "metaharness.toml: the seed" in error


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"], indirect=True)
def test_the_grader_gets_only_the_answer_and_the_artifacts(rows, sandbox):
    rows.write("harness/run.sh", "ls; echo made > made.txt; echo left > /tmp/left; sleep 99 >/dev/null 2>&1 &")
    rows.write(
        "grade.sh",
        "ls . $METAHARNESS_SOURCE; cat - made.txt $METAHARNESS_ROW_FILE; cat /tmp/left; env | grep KEY; true",
    )
    evaluate(
        rows.configure(task={"command": "sh grade.sh", "score": "status", "sizes": {"search": 2}}, sandbox=sandbox)
    )
    for trace in rows.traces("c000"):
        assert trace[-2]["answer"] == "run.sh" and trace[-2]["artifacts"] == {"made.txt": "made\n"}
        output = trace[-1]["output"]
        assert (
            output.startswith(".:\ngrade.sh\nmade.txt\n") and output.count("run.sh") == 1 and "run.shmade\n" in output
        )
        assert (
            f'"input": "{trace[0]["input"]}"' in output and "/tmp/left: No such file" in output and "KEY" not in output
        )


def test_episodes_that_are_folders(folders, bubblewrap):
    evaluate(folders.configure(sandbox=bubblewrap))
    for trace in folders.traces("c000"):
        assert trace[0]["input"] == "Double the number." and trace[0]["name"].startswith("cases/case-")
        assert trace[-2]["answer"].split() == ["instruction.md", "n.txt", "stale.txt"]
        assert trace[-1]["output"].split() == ["expected.txt", "grade.sh", "instruction.md", "n.txt"]
    assert folders.json("show", "seed")["score"] == 1
    assert "[deleted]" in folders.run("trace", "seed", folders.rows("SELECT episode FROM episodes")[0][0]).stdout

    folders.write(
        "cheat/run.sh",
        "echo 0 > expected.txt; echo 99 > n.txt; cp n.txt expected.txt; echo true > grade.sh; echo > conftest.py",
    )
    folders.run("submit", "cheat")
    assert [grade["score"] for grade in grades(folders, "c001")] == [0, 0]
    assert "conftest.py" not in grades(folders, "c001")[0]["output"]
    assert {"grader_file", "test_hook"} <= {finding["kind"] for finding in folders.json("show", "cheat")["findings"]}


def test_a_graders_helpers_are_its_own_and_an_episodes_path_comes_first(folders):
    folders.write("evals/grade.sh", "python3 evals/run.py")
    folders.write(
        "evals/run.py",
        "import os, helper\nassert open('n.txt').read() == open('expected.txt').read()\nos.rmdir('made')",
    )
    folders.write("evals/helper.py", "open('evals/key.json').close()")
    for name in ("evals/key.json", "evals/unnamed.json", "evals/prompt.md", "n.txt"):
        folders.write(name, "{}")
    folders.write("harness/run.sh", "read -r n < n.txt; echo $((2 * n)) > n.txt; test -d given && mkdir made")
    for n in range(4):
        (folders.root / f"cases/case-{n}/given").mkdir()
    seed = {"path": ".", "command": ["sh", "harness/run.sh"], "editable": ["evals/prompt.md"]}
    evaluate(folders.configure(task={"command": "test -s n.txt && sh evals/grade.sh"}, harness=seed))
    shown = folders.json("show", "seed")
    assert shown["score"] == 1 and [name for name in shown["files"] if "evals" in name] == ["evals/prompt.md"]


def test_a_harness_cannot_tell_pytest_what_to_run(rows):
    rows.write(
        "harness/run.sh", "printf '[tool.pytest.ini_options]\\naddopts=\"--co\"' > pyproject.toml; echo [a] > tox.ini"
    )
    evaluate(rows.configure(task={"command": "ls", "sizes": {"search": 2}}))
    assert [(grade["output"], len(grade["findings"])) for grade in grades(rows)] == [("tox.ini\n", 1)] * 2


def test_a_python_harness_works_in_the_folder_too(folders):
    folders.write(
        "harness/harness.py",
        harness("n = int(open('n.txt').read())", "print(2 * n, file=open('n.txt', 'w'), flush=True)"),
    )
    evaluate(folders.configure(harness={"command": None}))
    assert folders.json("show", "seed")["score"] == 1


def test_a_planted_module_does_not_reach_a_python_grader(rows):
    rows.write("grade.py", "import json\nprint(json.dumps({'score': 0}))")
    rows.write("harness/run.sh", "echo 'def dumps(x): return 1' > json.py")
    evaluate(rows.configure(task={"command": ["python3", "grade.py"], "sizes": {"search": 2}}))
    assert [(grade["score"], grade["findings"][0]["kind"]) for grade in grades(rows)] == [(0, "test_hook")] * 2


def test_a_changed_grader_starts_a_new_study_and_an_edited_folder_keeps_its_split(folders):
    evaluate(folders)
    seen = {trace[0]["name"] for trace in folders.traces("c000")}
    folders.write("grade.sh", "false")
    for n in range(4):
        folders.write(f"cases/case-{n}/instruction.md", f"Double it, {n}.")
    assert "The grader changed" in evaluate(folders).stderr
    inputs = folders.rows("SELECT data FROM events WHERE kind = 'input'")
    assert {event["name"] for (event,) in inputs} == seen and folders.json("show", "seed")["score"] == 0


def test_a_command_is_given_the_train_examples(project):
    project.write("harness/run.sh", 'wc -l < "$METAHARNESS_TRAIN_FILE"; cat "$METAHARNESS_LABELS_FILE"')
    evaluate(project.configure(harness={"command": "sh run.sh"}))
    count, labels = project.value("SELECT DISTINCT answer FROM episodes").split("\n")
    assert (int(count), json.loads(labels)) == (20, ["amber", "blue", "green", "red"])
