"""`export`: the bundle, `metaharness.load`, and the patch. Also `init --skill`."""

import json
import os
import re
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.docs import blocks
from support.project import ECHO, Project, harness
from support.server import KEY

import metaharness
from metaharness.core.config import Config
from metaharness.core.trees import File, read_tree, write_tree
from metaharness.exchange.patch import write_patch

LEARNER = (
    harness(
        "return [self.ctx.model(episode.input).text, self.lessons, len(self.ctx.train), self.ctx.labels]",
        init="self.lessons = 0",
    )
    + "\n    def learn(self, episode, answer, feedback):\n        self.lessons += 1\n"
)


def last_word(asked):
    return asked.prompt.split()[-1]


@pytest.mark.slow
def test_a_bundle_runs_in_five_lines_without_its_project(project, serve, tmp_path):
    model = serve(last_word)
    project.configure(model=model.settings()).submit("asks", ECHO, "-m", "Ask the model.")
    project.run("heldout")
    project.run("export", "promoted", tmp_path / "app/my-harness")
    sealed = [
        text
        for (text,) in project.rows("SELECT data ->> 'input' FROM events WHERE split = 'heldout'", "--unseal")
        if text
    ]
    project.root.rename(tmp_path / "gone")

    (program,) = blocks("exchange.md", "python")
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "app", capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("arrived\n", "") and len(program.splitlines()) <= 5
    assert model.asked[-1].key == KEY

    files = {path.name: path.read_text() for path in (tmp_path / "app/my-harness").rglob("*") if path.is_file()}
    provenance, evidence = json.loads(files["provenance.json"]), json.loads(files["evidence.json"])
    assert files["harness.py"] == ECHO and provenance["candidate"]["hypothesis"] == "Ask the model."
    assert [ancestor["name"] for ancestor in provenance["lineage"]] == ["seed"]
    assert evidence["promoted"] and evidence["heldout"][0]["delta"] == 0.75 and "Promoted" in files["report.md"]
    assert sealed and not [secret for secret in (KEY, *sealed) if secret in "".join(files.values())]


@pytest.mark.slow
def test_a_loaded_harness_is_as_it_was_searched(project, serve):
    model, other = serve(last_word), serve(lambda asked: "another")
    project.configure(model=model.settings()).submit("learner", LEARNER)
    project.configure(model=other.settings(), task={"sizes": {"search": 30}}).run("search", "--candidates", 0)
    project.run("export", "learner", "out")  # of the earlier study
    with metaharness.load(project.root / "out") as loaded, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(loaded.run, [f"word {n}" for n in range(16)]))
    assert answers == [[str(n), 20, 20, ["amber", "blue", "green", "red"]] for n in range(16)]
    with metaharness.load(project.root / "out", model={"base_url": other.settings()["base_url"]}) as loaded:
        assert loaded.run("word")[0] == "another"
    with pytest.raises(metaharness.MetaharnessError, match="is closed"):
        loaded.run("word")
    project.run("submit", "out")
    assert list(project.json("show", "out")["files"]) == ["harness.py"]


def test_a_loaded_command_works_in_the_users_folder(project, tmp_path):
    project.write("harness/run.sh", 'read -r line; test "$line" != fail || exit 4; echo "$line" > made; echo $HOME')
    project.configure(harness={"command": ["sh", "run.sh"]}).run("search", "--candidates", 0)
    project.run("export", "seed", "out")
    with metaharness.load(project.root / "out") as loaded:
        with pytest.raises(metaharness.MetaharnessError, match="exited with status 4"):
            loaded.run("fail")
        assert loaded.run("mine", folder=tmp_path) == os.environ["HOME"]
    assert (tmp_path / "made").read_text() == "mine\n" and not (project.root / "out/made").exists()


def test_a_loaded_harness_acts_on_the_users_world(project):
    project.write(
        "harness/harness.py", harness("return episode.world and episode.world.call('add', a=episode.input, b=2)")
    )
    project.run("search", "--candidates", 0)
    project.run("export", "seed", "out")
    with metaharness.load(project.root / "out") as loaded:
        assert loaded.run(1, world=lambda name, a, b: [name, a + b]) == ["add", 3]


def test_closing_ends_the_runs_under_way(project):
    project.write("harness/harness.py", harness("return episode.world and episode.world.call('wait')"))
    project.run("search", "--candidates", 0)
    project.run("export", "seed", "out")
    began, over = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with metaharness.load(project.root / "out") as loaded:
            run = pool.submit(loaded.run, 1, world=lambda name: began.set() or over.wait(30))
            assert began.wait(30)
        over.set()
        assert "closed while it ran" in str(run.exception(10))


def test_what_is_no_bundle_is_refused(project):
    with pytest.raises(metaharness.MetaharnessError, match="is not an exported harness"):
        metaharness.load(project.root / "harness")
    project.write("harness/metaharness-bundle/provenance.json", '{"format": 99}')
    with pytest.raises(metaharness.MetaharnessError, match="later release"):
        metaharness.load(project.root / "harness")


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
    patch = write_patch(old, new, top / "in side", top / "in side")
    subprocess.run(["git", "apply", "--allow-empty", "--whitespace=nowarn"], input=patch, cwd=top, check=True)
    assert read_tree(top / "in side") == new | {"kept": File(b"")}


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
    assert "is not a patch" in project.run("export", "better", "--patch", "tickets.csv", status=2).stderr
    assert "no patch" in project.run("export", "seed", "--patch", "x", status=2).stderr
    assert "either a folder or --patch" in project.run("export", "better", status=2).stderr


def test_the_skill_names_real_commands_and_a_valid_project(tmp_path):
    project = Project(tmp_path)
    for _ in range(2):
        project.run("init", "--skill")
    skill, twin = (tmp_path / folder / "skills/metaharness/SKILL.md" for folder in (".claude", ".agents"))
    text = skill.read_text()
    assert text == twin.read_text() and re.match(r"---\nname: metaharness\ndescription: [^\n:]{50,1024}\n---\n", text)
    Config.model_validate(tomllib.loads(re.search(r"```toml\n(.*?)```", text, re.S)[1]))
    flags = {}
    for command, rest in re.findall(r"`metaharness\s+(\w+)([^`]*)`", text):
        flags.setdefault(command, set()).update(re.findall(r"--[\w-]+", rest))
    assert {"workspace", "submit", "heldout"} <= flags.keys()
    for command, used in flags.items():
        assert used <= set(re.findall(r"--[\w-]+", project.run(command, "--help").stdout))
    skill.write_text("mine")
    assert "already exists" in project.run("init", "--skill", status=2).stderr and skill.read_text() == "mine"
