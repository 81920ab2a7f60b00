"""The archive's files, and that each released format still opens."""

import json
import shutil
import tarfile

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from support.project import PERFECT, Project

import metaharness
from metaharness.archive.journal import Journal
from metaharness.archive.layout import FORMAT
from metaharness.core.records import Finding
from metaharness.guest.wire import Decoder, Frame


@given(
    st.lists(st.tuples(st.lists(st.text(max_size=20), max_size=3), st.integers(0, 80), st.sampled_from([0, 70_000])))
)
def test_a_journal_cut_anywhere_keeps_its_whole_lines(tmp_path_factory, steps):
    """Each step appends, loses bytes from the end, and may leave zeros there, as a power cut does."""
    path, expected = tmp_path_factory.mktemp("journal") / "journal.jsonl", []
    writer = Journal(path, Finding)
    for texts, lost, zeros in steps:
        reader = Journal(path, Finding, size=path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0)
        writer.append(*(records := [Finding(kind="", detail=text) for text in texts]))
        assert reader.read() == expected and writer.read() == expected + records
        kept = path.read_bytes()[: max(0, path.stat().st_size - lost)]
        path.write_bytes(kept + bytes(zeros))
        expected = (expected + records)[: kept.count(b"\n")]
        assert Journal(path, Finding).read() == expected


@given(st.lists(st.builds(Frame, st.integers(0, 2**32 - 1), st.integers(0, 255), st.binary())), st.integers(1, 20))
def test_frames_survive_any_chunking(frames, size):
    data, decoder = b"".join(frame.encode() for frame in frames), Decoder()
    assert [frame for at in range(0, len(data), size) for frame in decoder.feed(data[at : at + size])] == frames


def test_the_users_git_is_not_touched(project, monkeypatch, tmp_path):
    for name in ("GIT_DIR", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"):
        monkeypatch.setenv(name, str(tmp_path / "theirs"))
    project.submit("better", PERFECT)
    assert not (tmp_path / "theirs").exists()
    monkeypatch.undo()
    project.git("gc", "--prune=now")
    project.run("export", "better", "out")
    assert (project.root / "out/harness.py").read_text() == PERFECT
    assert (project.state / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("command", [["list"], ["sql", "FROM candidates"], ["search"], ["verify"], ["promote"]])
def test_a_newer_format_is_refused_and_left_alone(project, command):
    project.write(".metaharness/format.json", json.dumps({"version": FORMAT + 1}))
    assert "Upgrade metaharness" in project.run(*command, status=2).stderr
    assert [path.name for path in project.state.iterdir()] == ["format.json"]


def unpacked(version, folder):
    with tarfile.open(ROOT / f"tests/data/format-{version}.tar.gz") as fixture:
        fixture.extractall(folder, filter="data")
    return Project(folder)


@pytest.mark.parametrize("version", range(4, FORMAT + 1))
def test_formats_with_racing_and_kept_replies_open_whole(tmp_path, version):
    project = unpacked(version, tmp_path)
    assert [(row["name"], row["status"], row["score"], row["episodes"]) for row in project.json("list")] == [
        ("seed", "evaluated", 0.25, 32),
        ("better", "evaluated", 1, 32),
        ("worse", "raced_out", None, 20),
    ]
    assert project.rows("SELECT candidate, verdict, n FROM promotions") == [("c001", "promoted", 12)]
    assert project.value("SELECT count(*) FROM events WHERE data->>'reused' = 'true'", "--unseal") == 32 + 20 + 12
    assert project.value("SELECT sum(calls) FROM spend") == 32 + 12
    assert "The archive is sound" in project.run("verify").stdout
    project.run("reevaluate", "worse")  # no server is there: its replies are all kept
    assert project.json("show", "worse")["score"] == 0 and project.value("SELECT sum(calls) FROM spend") == 32 + 12


def test_format_5_keeps_a_projects_history(tmp_path):
    """Its rows were wrapped and added to, the used ones retired, and the seed changed."""
    project = Project(unpacked(5, tmp_path).root / "later")
    assert project.rows("SELECT candidate, how FROM activations") == [("c001", "carried"), ("c003", "rebased")]
    assert "proved better (c001) at look 1" in project.run("export", "promoted", "out").stdout
    assert "The archive is sound" in project.run("verify").stdout
    assert "of which 16 are unused" in project.run("retire").stdout


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_earlier_formats_open_whole(tmp_path, version):
    project = unpacked(version, tmp_path)
    assert [(row["name"], row["status"], row["score"]) for row in project.json("list")] == [
        ("seed", "evaluated", 0.25),
        ("better", "evaluated", 1),
        ("broken", "invalid", None),
    ]
    assert project.rows("SELECT candidate, verdict, n FROM promotions") == [("c001", "promoted", 12)]
    assert project.value("SELECT count(*) FROM events", "--unseal") == 2 * (4 + 12) * 4
    assert project.value("SELECT sum(calls) FROM spend") == 2 * (4 + 12) + 3 * 12 * (version >= 3)
    assert "The archive is sound" in project.run("verify", "--no-regrade").stdout
    if version >= 3:
        assert project.rows("SELECT how, kind FROM activations, controls") == [("approval", "voting")]
    assert "Think" in project.run("diff", "seed", "promoted").stdout
    shutil.rmtree(project.root / "harness")
    project.run("export", "seed", "harness")
    project.run("workspace", "desk")
    assert (project.root / "desk/notes/memo").read_text() == "kept"
    with metaharness.load(project.root / "harness", model={"api_key_env": None}):
        setup = json.loads((project.root / "harness/metaharness-bundle/provenance.json").read_text())["setup"]
    assert setup["labels"] == (["amber", "blue", "green", "red"] if version == 1 else [])
    if version >= 2:
        assert project.rows("FROM imports") == [("earlier", "earlier", "chat", 1)]
        assert project.value("SELECT count(*) FROM imported_events") == 4
        assert project.value("SELECT count(*) FROM findings WHERE kind = 'test_hook'", "--unseal") == 4 + 12
        assert "allowed web_search" in project.run("report").stdout

    before = project.rows("FROM episodes", "--unseal")
    project.write("later.jsonl", '{"role": "user", "content": "Something else"}')
    project.run("import", "later.jsonl")  # the first write upgrades it
    assert json.loads((project.state / "format.json").read_text()) == {"version": FORMAT}
    assert project.rows("FROM episodes", "--unseal") == before
