"""An archive of each released format still opens, and one of a later format is left alone."""

import json
import re
import shutil
import tarfile

import pytest
from conftest import ROOT
from support.project import Project

import metaharness
from metaharness.archive.layout import FORMAT


@pytest.mark.parametrize("command", [["list"], ["sql", "FROM candidates"], ["search"], ["verify"], ["promote"]])
def test_a_newer_format_is_refused_and_left_alone(project, command):
    project.write(".metaharness/format.json", json.dumps({"version": FORMAT + 1}))
    assert f"format {FORMAT + 1}" in project.run(*command, status=2).stderr
    assert [path.name for path in project.state.iterdir()] == ["format.json"]


def unpacked(version, folder):
    with tarfile.open(ROOT / f"tests/data/format-{version}.tar.gz") as fixture:
        fixture.extractall(folder, filter="data")
    return Project(folder)


@pytest.mark.parametrize("version", range(4, FORMAT + 1))
def test_formats_with_racing_and_cached_replies_open_whole(tmp_path, version):
    project = unpacked(version, tmp_path)
    assert [(row["name"], row["status"], row["score"], row["episodes"]) for row in project.json("list")] == [
        ("seed", "evaluated", 0.25, 32),
        ("better", "evaluated", 1, 32),
        ("worse", "raced_out", None, 20),
    ]
    assert project.rows("SELECT candidate, verdict, n FROM promotions") == [("c001", "promoted", 12)]
    assert project.value("SELECT count(*) FROM events WHERE data->>'reused' = 'true'", "--unseal") == 32 + 20 + 12
    assert project.value("SELECT sum(calls) FROM spend") == 32 + 12
    assert project.json("verify")["faults"] == []
    project.run("reevaluate", "worse")  # No server is running, so every reply must come from the cache.
    assert project.json("show", "worse")["score"] == 0 and project.value("SELECT sum(calls) FROM spend") == 32 + 12


def test_format_5_keeps_a_projects_history(tmp_path):
    """Its rows were wrapped and added to, the used ones retired, and the seed changed."""
    project = Project(unpacked(5, tmp_path).root / "later")
    assert project.rows("SELECT candidate, how FROM activations") == [("c001", "carried"), ("c003", "rebased")]
    assert "c001" in project.run("export", "promoted", "out").stdout
    proof = json.loads((project.root / "out/metaharness-bundle/evidence.json").read_text())["proof"]
    assert (proof["candidate"], proof["look"]) == ("c001", 1)
    assert project.json("verify")["faults"] == []
    assert re.search(r"\b16\b", project.run("retire").stdout)  # This many held-out episodes are still unused.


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
    assert project.json("verify", "--no-regrade")["faults"] == []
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
        assert "web_search" in project.run("report").stdout

    before = project.rows("FROM episodes", "--unseal")
    project.write("later.jsonl", '{"role": "user", "content": "Something else"}')
    project.run("import", "later.jsonl")  # the first write upgrades it
    assert json.loads((project.state / "format.json").read_text()) == {"version": FORMAT}
    assert project.rows("FROM episodes", "--unseal") == before
