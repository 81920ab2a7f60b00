"""`export --patch`."""

import re
import subprocess

import pygit2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pygit2.enums import ConfigLevel

from metaharness.core.files.trees import File, read_tree, write_tree
from metaharness.exchange.patch import diff_folder

CONTENTS = st.one_of(st.binary(max_size=200), st.text("ab\n\r\x0c -+\\é", max_size=40).map(str.encode))
TREES = st.dictionaries(
    st.sampled_from(["a", "b c.md", 'é"q', "d/e", "d/f g"]), st.builds(File, CONTENTS, st.booleans())
)


@given(TREES, TREES)
@settings(max_examples=40)
def test_git_applies_any_patch(tmp_path_factory, old, new):
    top = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "-q"], cwd=top, check=True)
    write_tree(old | {"kept": File(b"")}, top / "in side")
    patch = diff_folder(old, new, top / "in side", top / "in side").data
    subprocess.run(["git", "apply", "--allow-empty", "--whitespace=nowarn"], input=patch, cwd=top, check=True)
    assert read_tree(top / "in side") == new | {"kept": File(b"")}


@pytest.mark.unit
def test_the_users_git_settings_do_not_change_a_patch(tmp_path):
    (tmp_path / ".gitconfig").write_text("[diff]\nnoprefix = true\nmnemonicprefix = true\n")
    search_path = pygit2.settings.search_path
    original = search_path[ConfigLevel.GLOBAL]
    search_path[ConfigLevel.GLOBAL] = str(tmp_path)
    try:
        patch = diff_folder({"f": File(b"old\n")}, {"f": File(b"new\n")}, tmp_path, tmp_path)
    finally:
        search_path[ConfigLevel.GLOBAL] = original
    assert patch.data.startswith(b"diff --git a/f b/f\n")


def test_a_patch_holds_only_what_the_search_changed(project):
    project.write("harness/AGENTS.md", "one\n")
    (project.root / "harness/CLAUDE.md").symlink_to("AGENTS.md")
    project.run("workspace", "desk")
    better = project.root / "desk/archive/candidates/c000/source"
    (better / "AGENTS.md").write_text("one\ntwo\n")
    project.configure(harness={"editable": ["AGENTS.md"]}).run("submit", better, "--name", "better")
    assert project.json("show", "better")["status"] == "evaluated"
    assert project.git("show", "candidate/c001:CLAUDE.md") == "one\ntwo"
    project.write("harness/later.txt", "the user's own")
    project.run("search", "--candidates", 0)
    project.run("export", "better", "--patch", "better.patch")
    patch = (project.root / "better.patch").read_text()
    assert re.findall("diff --git (.*)", patch) == ["a/harness/AGENTS.md b/harness/AGENTS.md"]
    assert project.run("export", "better", "--patch", "-").stdout == patch
    data = (project.root / "tickets.csv").read_bytes()
    assert "tickets.csv" in project.run("export", "better", "--patch", "tickets.csv", status=2).stderr
    assert (project.root / "tickets.csv").read_bytes() == data
    assert "seed" in project.run("export", "seed", "--patch", "x", status=2).stderr
    assert not (project.root / "x").exists()
    assert "--patch" in project.run("export", "better", status=2).stderr
