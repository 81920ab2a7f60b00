"""Worlds made from seeds, and their playbacks."""

import json
import tomllib

import pytest
from support.browser import browsing, sound, viewing
from support.docs import blocks, write_files
from support.project import Project

from metaharness import Playback

SEEDS = [f"{n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}" for n in range(1, 13)]
EVIL = "<img src=x onerror='window.ran = 1'>"


@pytest.fixture
def corridor(tmp_path):
    project = Project(tmp_path / "corridor")
    project.configure(**tomllib.loads(blocks("worlds.md", "toml")[0]), sandbox={"kind": "process"})
    write_files(project, "worlds.md")
    project.write("seeds.txt", "\ufeff# ours\r\n" + "\r\n".join(SEEDS).upper())
    return project


def test_no_seed_or_playback_reaches_a_harness_or_a_proposer(corridor, tmp_path):
    spy = (corridor.root / "harness/harness.py").read_text().replace("pass", "print(ctx.train, ctx.labels)", 1)
    corridor.submit("spy", spy)
    corridor.run("heldout", "spy")
    counts = corridor.rows(
        "SELECT split, count(*), min(score) FROM episodes WHERE candidate = 'c000' GROUP BY 1 ORDER BY 1", "--unseal"
    )
    assert counts == [("heldout", 6, 1), ("search", 6, 1)]
    corridor.run("workspace", tmp_path / "workspace")
    shown = [path for top in (tmp_path / "workspace", corridor.state / "search") for path in top.rglob("*")]
    everything = b"".join(path.read_bytes() for path in shown if path.is_file()).lower()
    assert b'"length": 12' in everything
    assert not [secret for secret in (*SEEDS, "at cell") if secret.encode() in everything]

    episode, sealed = (
        corridor.value(f"SELECT min(episode) FROM episodes WHERE split = '{split}'", "--unseal")
        for split in ("search", "heldout")
    )
    head, *frames = map(json.loads, corridor.run("trace", "seed", episode, "--playback").stdout.splitlines())
    assert head["legend"]["o"] == "the coin"
    assert [frame["gauges"]["distance"] for frame in frames] == list(range(len(frames)))[::-1]
    assert "needs --unseal" in corridor.run("trace", "seed", sealed, "--playback", status=2).stderr

    corridor.run("verify")
    next(corridor.state.glob("sealed/*/playbacks/c000/*")).write_bytes(b"other")
    done = corridor.run("verify", status=1)
    assert "its playback is missing or was changed" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "said"), [(f"{SEEDS[0]}\n42\n", "seeds.txt:2: is not a seed of 32"), ("# none\n", "has no seeds")]
)
def test_bad_seeds_are_refused(corridor, text, said):
    corridor.write("seeds.txt", text)
    assert said in corridor.run("search", status=2).stderr


def test_a_train_split_would_show_the_seeds(corridor):
    corridor.configure(task={"sizes": {"train": 2}})
    assert "no train split" in corridor.run("search", status=2).stderr


def test_a_playback_copies_its_frames_and_has_a_limit():
    playback, state = Playback(), [0]
    for state[0] in range(10_002):
        playback.add("", data=state)
    head, first, *rest = map(json.loads, bytes(playback).splitlines())
    assert (head["dropped"], first["data"], len(rest)) == (2, [0], 9_999)
    with pytest.raises(TypeError, match="'heat' is not a finite number"):
        playback.add("", gauges={"heat": float("nan")})


@pytest.mark.slow
def test_the_viewer_plays_an_episode(corridor, chromium):
    task = (corridor.root / "task.py").read_text().replace("randrange(1, 12)", "randrange(5, 6)")
    corridor.write("task.py", task.replace('"".join(cells), f"At', f'"".join(cells) + "{EVIL}", f"{EVIL} At'))
    corridor.submit("same", (corridor.root / "harness/harness.py").read_text() + "#")
    with viewing(corridor) as origin, browsing(chromium, origin, width=375) as page:
        page.goto(f"{origin}/candidates/seed")
        page.locator("td a").first.click()
        page.get_by_text("Watch it").click()
        assert f".@...o......{EVIL}" in sound(page) and "Frame 1 of 5" in sound(page)
        page.get_by_role("button", name="Play").click()
        page.get_by_text("Frame 5 of 5").wait_for()
        assert f"{EVIL} At cell 5" in sound(page) and page.inner_text("#gauges").split() == ["distance", "0"]
