"""Whole searches with the real local model: a replay of a capable agent, the demo from a wheel, and Banking77."""

import json
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile

import pytest
from conftest import ROOT
from support.project import Project
from support.providers import open_local_model
from support.server import Say

from metaharness.core.config.file import load_config
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes

BANKING = ROOT.parent / "shared/data/banking77/train.csv"
pytestmark = pytest.mark.long


@pytest.fixture
def model(pytestconfig):
    return open_local_model(pytestconfig)


@pytest.mark.local_search
def test_replay_of_a_models_three_iterations_on_diagnosis(model, tmp_path, serve, bubblewrap):
    """The replies are model-written. Only the held-out split is shortened, to save time."""
    replies = iter(json.loads((ROOT / "tests/data/diagnosis_replies.json").read_text())["replies"])
    proposer_model = serve(lambda asked: Say(**next(replies)))
    example = ROOT / "tasks/diagnosis"
    project = Project(tmp_path)
    config = load_config(example / "metaharness.toml")
    for split, items in split_episodes(load_task(config.task, example, print), config.task, []).items.items():
        rows = [{"input": item.episode.input, "target": item.episode.target} for item in items]
        if rows:
            project.write_rows(f"{split}.csv", rows[:24] if split == "heldout" else rows)
    # The replies edit the seed with sed, and expect 8 to be the last choice of SHOTS.
    shutil.copytree(example / config.harness.path, tmp_path / "seed")
    project.write("seed/harness.py", (tmp_path / "seed/harness.py").read_text().replace("8, 32] = 0", "8] = 0"))
    project.configure(
        task={"kind": "classification", **{split: f"{split}.csv" for split in ("train", "search", "heldout")}},
        harness={"path": "seed"},
        model=config.model.model_dump(exclude_defaults=True),
        proposer={"kind": "agent", "proposals": 2, "model": proposer_model.settings("anthropic")},
        sandbox=bubblewrap,
        search={"finalists": 1},
    ).run("search", "--candidates", 6, "--force", timeout=600)  # So small a model seldom names a label at first.

    results = [result for asked in proposer_model.asked for result in asked.results]
    assert next(replies, None) is None
    assert [result for result in results if result.startswith("Error") or "[exit status" in result] == []
    assert [result[:10] for result in results if result.startswith("top1")] == [
        "top1 0.821",
        "top1 0.859",
        "top1 0.864",
    ]
    scores = {row["name"]: row["score"] for row in project.json("list")}
    assert scores["subword-classifier"] == 0.8 and scores["seed"] < scores["similar-chat"] < 0.8
    assert project.rows("SELECT parents FROM candidates WHERE id = 'c006'") == [(["c003", "c004"],)]
    assert project.value("SELECT delta FROM promotions WHERE winner") > 0.5


@pytest.mark.slow
def test_the_demo_from_a_wheel_outside_the_checkout_with_no_docker(model, tmp_path, no_docker):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"metaharness"}
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    # The dependencies are borrowed from this environment, whose .pth files, and so the checkout, are not.
    next(tmp_path.glob("venv/lib/*/site-packages")).joinpath("borrowed.pth").write_text(site.getsitepackages()[0])

    def metaharness(*arguments):
        done = subprocess.run(
            [python.with_name("metaharness"), *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    metaharness("init", "demo", "--example", "diagnosis")
    settings = tmp_path / "demo/metaharness.toml"
    smaller = settings.read_text().replace("search = 50, heldout = 120", "search = 10, heldout = 40")
    settings.write_text(smaller.replace("candidates = 8", "candidates = 2"))
    said = metaharness("demo", "demo")
    assert "tuned-1" in said and 'kind = "agent"' in said
    demo = Project(tmp_path / "demo")
    assert demo.json("show", "promoted")["name"] == "tuned-1"
    assert demo.value("SELECT delta FROM promotions WHERE winner") >= 0.25


@pytest.mark.slow
@pytest.mark.skipif(not BANKING.exists(), reason="Banking77 is not in ../shared, beside the checkout")
def test_init_on_banking77_runs_in_docker(model, tmp_path, image):
    said = Project(tmp_path).run("init", "bank", "--data", BANKING).stdout
    project = Project(tmp_path / "bank")
    settings = project.root / "metaharness.toml"
    task = load_config(settings).task
    assert (task.kind, task.input, task.target) == ("classification", "text", "category")
    assert re.search(r"\b100 search\b", said) and re.search(r"\b200 held-out\b", said)
    text = settings.read_text().replace('# image = "python:3.12-slim"', f'image = "{image}"')
    settings.write_text(text.replace("# sizes = { search = 100,", "sizes = { train = 800, search = 10,"))
    project.run("search", "--candidates", 1, "--no-heldout")
    assert project.value("SELECT sandbox FROM studies") == "docker"
    seed, tuned = project.json("list")
    assert seed["failed"] == tuned["failed"] == 0 and tuned["score"] > seed["score"]
