"""`--verbose` and the log file show what happened, and hold no key and no held-out text."""

import logging
import subprocess
import sys

import pytest
from support.project import harness, proposing, tickets
from support.server import KEY, Fail

import metaharness
from metaharness.archive.lock import locked
from metaharness.cli import logs
from metaharness.project.files import ProjectFiles

MARKER = "zebra-marker"
LOG_LINE = " INFO metaharness."
logger = logging.getLogger("metaharness.test")


def log_file(project):
    return project.state / logs.LOG_FILE


@pytest.fixture
def archived(project):
    """The usual project, with an archive in which nothing has run."""
    with locked(ProjectFiles(project.root).layout, "test"):
        return project


def test_the_log_has_no_key_and_no_heldout_text(project, serve):
    """The marker is in each held-out input and target, and so in a harness's exception and a provider's errors."""
    project.write_rows("search.csv", tickets(8))
    heldout = [{"text": f"{MARKER} {row['text']}", "label": row["label"]} for row in tickets(24)[8:]]
    heldout[0]["label"] = MARKER
    project.write_rows("heldout.csv", heldout)
    failed = set()

    def reply(asked):
        if MARKER in asked.prompt and asked.prompt.endswith("green"):
            return Fail(400, f"refused {asked.prompt} for {KEY}")
        if MARKER in asked.prompt and not failed:
            failed.add(asked.prompt)
            return Fail(503, f"overloaded by {asked.prompt} for {KEY}")
        return asked.prompt.split()[-1]

    better = harness(
        "answer = self.ctx.model(episode.input, max_tokens=8).text",
        "print(episode.input)",
        "if len(episode.input.split()) > 4 and answer == 'blue': raise ValueError(episode.input)",
        "return answer",
    )
    project.configure(
        task={"data": None, "sizes": None, "search": "search.csv", "heldout": "heldout.csv"},
        model=serve(reply).settings(),
        proposer=proposing(f"propose('better', {better!r})"),
    )
    done = project.run("search", "--candidates", 1, "--verbose")

    errors = project.rows("SELECT error FROM episodes WHERE split = 'heldout' AND status = 'error'", "--unseal")
    assert failed and all(
        any(word in error and MARKER in error for (error,) in errors) for word in ("ValueError", "refused")
    )
    for text in (done.stderr, log_file(project).read_text()):
        assert LOG_LINE in text and "c001" in text
        assert KEY not in text and MARKER not in text
    assert project.json("verify")["faults"] == []


def test_verbose_goes_before_or_after_the_command(project):
    assert LOG_LINE not in project.run("list").stderr
    counts = [
        project.run(*arguments).stderr.count(LOG_LINE)
        for arguments in (["--verbose", "list"], ["list", "--verbose"], ["--verbose", "list", "--verbose"])
    ]
    assert counts[0] > 0 and len(set(counts)) == 1
    assert LOG_LINE in project.run("sql", "-- a comment\nSELECT 1", "--verbose").stderr


def test_only_commands_that_add_to_an_archive_write_the_file(project):
    project.run("doctor", "--verbose")
    project.run("heldout", status=2)
    assert not project.state.exists()

    project.run("search", "--candidates", 0)
    first = log_file(project).read_text()
    assert "search started" in first and "search finished" in first
    project.run("promote", status=2)
    second = log_file(project).read_text()
    assert second.startswith(first) and "UserError" in second

    log_file(project).unlink()
    project.run("list", "--verbose")
    project.run("verify")
    assert not log_file(project).exists()


def test_the_file_reaches_no_harness_proposer_or_bundle(project, bubblewrap, tmp_path):
    """The seed is the project's own folder, and both sandboxes look for the log by its path and by its name."""
    found = (
        f"str([os.path.exists({str(log_file(project))!r}), glob.glob('**/*.log', recursive=True, include_hidden=True)])"
    )
    project.write("harness.py", harness(f"return {found}", top="import glob, os"))
    script = f"import glob; propose('p', 'class Harness: pass', 'hypothesis = ' + repr({found}))"
    project.configure(harness={"path": "."}, sandbox=bubblewrap, proposer=proposing(script))
    project.run("search", "--candidates", 0)
    assert log_file(project).exists()
    project.run("search", "--candidates", 1, "--no-heldout")

    opened = metaharness.Project(project.root, progress=False)
    assert {result.answer for result in opened.describe("seed").results} == {"[False, []]"}
    assert opened.describe("p").hypothesis == "[False, []]"
    for folder in (opened.export("seed", tmp_path / "bundle"), opened.workspace(tmp_path / "workspace")):
        assert not list(folder.rglob("*.log*"))
    assert opened.doctor().failures == []


@pytest.mark.unit
def test_a_careless_log_call_gives_nothing_away(archived, monkeypatch, capsys):
    in_address = "a-password-in-an-address"
    model = {
        "provider": "openai",
        "name": "m",
        "api_key_env": "ODD_NAME",
        "base_url": f"http://me:{in_address}@127.0.0.1/",
    }
    archived.configure(model=model)
    monkeypatch.setenv("ODD_NAME", "the-models-own-key")
    monkeypatch.setenv("OTHER_TOKEN", "another-services-token")
    monkeypatch.chdir(archived.root)
    secrets = ["the-models-own-key", "another-services-token", in_address]
    with logs.to_stderr(), logs.to_file(archived.root):
        logger.info("keys %s\x1b\nnext line", secrets)
        logger.info("failed with %r", ValueError(MARKER), exc_info=KeyError(MARKER))
        logging.getLogger("httpx").warning("another library: %s", MARKER)
    for text in (capsys.readouterr().err, log_file(archived).read_text()):
        own_lines = [line for line in text.splitlines() if "metaharness.core.config" not in line]
        assert len(own_lines) == 2 and text.count("[key]") == 3
        assert "ValueError" in text and "KeyError" in text
        assert not any(secret in text for secret in [*secrets, MARKER, "\x1b"])


@pytest.mark.unit
def test_the_file_is_limited_in_size(archived, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 1000)
    with logs.to_file(archived.root):
        for number in range(200):
            logger.info("line %d", number)
    files = list(archived.state.glob(f"{logs.LOG_FILE}*"))
    assert len(files) == 2 and all(path.stat().st_size <= 1000 for path in files)
    assert log_file(archived).read_text().endswith("line 199\n")


@pytest.mark.unit
def test_a_file_that_cannot_be_written_is_no_error(archived, capsys):
    log_file(archived).mkdir()
    with logs.to_file(archived.root):
        logger.info("lost")
    assert capsys.readouterr().err == ""


def test_a_program_keeps_its_own_logging(project):
    program = """
import logging, sys
logging.basicConfig(level=logging.WARNING, stream=sys.stdout, format="%(name)s %(message)s")
root, ours = logging.getLogger(), logging.getLogger("metaharness")
handlers = list(root.handlers)
import metaharness
project = metaharness.Project(progress=False)
project.search(candidates=0)
assert (root.handlers, root.level, ours.level, ours.propagate) == (handlers, logging.WARNING, logging.NOTSET, True)
ours.setLevel(logging.INFO)
project.query("SELECT 1")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "sql started" in done.stdout and "search" not in done.stdout
    assert not log_file(project).exists()
