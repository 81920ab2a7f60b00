"""`export` to a folder, and `metaharness.load` on that folder."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.docs import blocks
from support.project import ECHO, harness
from support.server import KEY

import metaharness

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
    assert evidence["promoted"] and evidence["heldout"][0]["delta"] == 0.75 and "asks" in files["report.md"]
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
    with pytest.raises(metaharness.MetaharnessError, match="closed"):
        loaded.run("word")
    project.run("submit", "out")
    assert list(project.json("show", "out")["files"]) == ["harness.py"]


def test_a_loaded_command_works_in_the_users_folder(project, tmp_path):
    project.write("harness/run.sh", 'read -r line; test "$line" != fail || exit 4; echo "$line" > made; echo $HOME')
    project.configure(harness={"command": ["sh", "run.sh"]}).run("search", "--candidates", 0)
    project.run("export", "seed", "out")
    with metaharness.load(project.root / "out") as loaded:
        with pytest.raises(metaharness.MetaharnessError, match=r"\b4\b"):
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
        error = run.exception(10)
    assert isinstance(error, metaharness.MetaharnessError) and "closed" in error.problem


@pytest.mark.unit
def test_a_folder_that_is_not_a_bundle_is_refused(project):
    with pytest.raises(metaharness.MetaharnessError, match="metaharness export"):
        metaharness.load(project.root / "harness")
    project.write("harness/metaharness-bundle/provenance.json", '{"format": 99}')
    with pytest.raises(metaharness.MetaharnessError, match=r"provenance\.json(?s:.*)Upgrade"):
        metaharness.load(project.root / "harness")
