"""The real local model: the provider, a replay of a capable agent's search, and the demo from a wheel."""

import asyncio
import fcntl
import json
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT, unavailable
from support.project import Project
from support.server import Say

from metaharness.core.config import ModelConfig
from metaharness.core.config.file import load_config
from metaharness.core.errors import MetaharnessError
from metaharness.models import open_model
from metaharness.models.base import Message, RefusedRequestError, Request, Thread
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes

BANKING = ROOT.parent / "shared/data/banking77/train.csv"
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def model(pytestconfig):
    config = ModelConfig.parse(provider="local", name="HuggingFaceTB/SmolLM2-135M-Instruct")
    with (pytestconfig.cache.mkdir("locks") / "model").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return asyncio.run(open_model(config, Path(), print))
        except MetaharnessError as error:
            unavailable(str(error))


@pytest.mark.slow
def test_the_provider(model):
    def ask(text, **options):
        request = Request(messages=[Message(role="user", content=text)], **{"max_tokens": 20} | options)
        reply = asyncio.run(model.complete(request, Thread()))
        assert reply.usage.input_tokens == model.input_bound(request, Thread())
        return reply

    question = "What is the capital of France?"
    first, *again = (ask(question, system="Answer in one sentence.") for _ in range(4))
    assert "Paris" in first.text and again == [first] * 3, "a kept opening must change no reply"
    stopped, cut = ask(question, stop=["Paris"]), ask(question, max_tokens=2)
    assert stopped.text and "Paris" not in stopped.text and stopped.stop_reason == "stop"
    assert (cut.usage.output_tokens, cut.stop_reason) == (2, "length")
    assert len({ask("Name a word.", temperature=2, max_tokens=6).text for _ in range(3)}) > 1
    with pytest.raises(RefusedRequestError, match="too long"):
        ask("word " * 9000)


@pytest.mark.slow
def test_calls_are_batched_and_no_reply_changes(model):
    things = ["cat", "dog", "car", "tree", "book", "ship", "very old clock"]
    requests = [
        Request(messages=[Message(role="user", content=f"Describe a {thing}.")], max_tokens=3 + number, stop=["that"])
        for number, thing in enumerate(things)
    ]

    async def together():
        replies = await asyncio.gather(*map(model.queue, requests * model.slots))
        started_at_once = sum(not reply.done() for reply in replies)
        return started_at_once, await asyncio.gather(*replies)

    started_at_once, replies = asyncio.run(together())
    assert started_at_once > model.slots
    assert replies == [asyncio.run(model.complete(request, Thread())) for request in requests] * model.slots


@pytest.mark.local_search
def test_replay_of_a_models_three_iterations_on_diagnosis(model, tmp_path, serve, bubblewrap):
    """The replies are model-written. Only the held-out split is shortened, to save time."""
    replies = iter(json.loads((ROOT / "tests/data/diagnosis_replies.json").read_text())["replies"])
    proposer_model = serve(lambda asked: Say(**next(replies)))
    example, project = ROOT / "tasks/diagnosis", Project(tmp_path)
    config = load_config(example / "metaharness.toml")
    for split, items in split_episodes(load_task(config.task, example, print), config.task, []).items.items():
        rows = [{"input": item.episode.input, "target": item.episode.target} for item in items]
        if rows:
            project.write_rows(f"{split}.csv", rows[:24] if split == "heldout" else rows)
    project.configure(
        task={"kind": "classification", **{split: f"{split}.csv" for split in ("train", "search", "heldout")}},
        harness={"path": str(example / config.harness.path)},
        model=config.model.model_dump(exclude_defaults=True),
        proposer={"kind": "agent", "proposals": 2, "model": proposer_model.settings("anthropic")},
        sandbox=bubblewrap,
        search={"finalists": 1},
    ).run("search", "--candidates", 6, timeout=600)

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
    assert "Promoted: tuned-1" in said and 'kind = "agent"' in said
    assert Project(tmp_path / "demo").value("SELECT delta FROM promotions WHERE winner") >= 0.25


@pytest.mark.slow
@pytest.mark.skipif(not BANKING.exists(), reason="Banking77 is not in ../shared, beside the checkout")
def test_init_on_banking77_runs_in_docker(model, tmp_path, image):
    said = Project(tmp_path).run("init", "bank", "--data", BANKING).stdout
    assert "classification task from 'text' to 'category'" in said and "100 search and 200 held-out" in said
    project = Project(tmp_path / "bank")
    settings = project.root / "metaharness.toml"
    text = settings.read_text().replace('# image = "python:3.12-slim"', f'image = "{image}"')
    settings.write_text(text.replace("# sizes = { search = 100,", "sizes = { search = 10,"))
    assert "Sandbox: docker" in project.run("search", "--candidates", 1, "--no-heldout").stdout
    seed, tuned = project.json("list")
    assert seed["failed"] == tuned["failed"] == 0 and tuned["score"] > seed["score"]
