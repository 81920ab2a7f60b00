"""Worlds made from seeds, and their playbacks."""

import json
import tomllib

import pytest
from support.browser import browsing, checked_text, viewing
from support.docs import blocks, write_files
from support.project import Project
from support.tasks import (
    mentions,
    refusal,
)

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
    assert "--unseal" in corridor.run("trace", "seed", sealed, "--playback", status=2).stderr

    corridor.run("verify")
    next(corridor.state.glob("sealed/*/playbacks/c000/*")).write_bytes(b"other")
    faults = json.loads(corridor.run("verify", "--format", "json", status=1).stdout)["faults"]
    assert faults and all("playback" in fault for fault in faults)


@pytest.mark.unit
@pytest.mark.parametrize(
    ("text", "facts"), [(f"{SEEDS[0]}\n42\n", ["seeds.txt:2: ", 32]), ("# none\n", ["seeds.txt: ", "token_hex"])]
)
def test_bad_seeds_are_refused(corridor, text, facts):
    corridor.write("seeds.txt", text)
    assert mentions(refusal(corridor), *facts)


@pytest.mark.unit
def test_a_train_split_would_show_the_seeds(corridor):
    corridor.configure(task={"sizes": {"train": 2}})
    assert mentions(refusal(corridor), "`seeds`", "`train`")


@pytest.mark.unit
def test_a_playback_copies_its_frames_and_has_a_limit():
    playback = Playback()
    state = [0]
    for number in range(10_002):
        state[0] = number
        playback.add("", data=state)
    head, first, *rest = map(json.loads, bytes(playback).splitlines())
    assert (head["dropped"], first["data"], len(rest)) == (2, [0], 9_999)
    with pytest.raises(TypeError, match="'heat'"):
        playback.add("", gauges={"heat": float("nan")})


@pytest.mark.slow
def test_the_viewer_plays_an_episode(corridor, chromium):
    task = (corridor.root / "task.py").read_text().replace("randrange(1, 12)", "randrange(5, 6)")
    corridor.write("task.py", task.replace('"".join(cells), f"At', f'"".join(cells) + "{EVIL}", f"{EVIL} At'))
    corridor.submit("same", (corridor.root / "harness/harness.py").read_text() + "#")
    with viewing(corridor) as origin, browsing(chromium, origin, width=375) as page:
        page.goto(f"{origin}/candidates/seed")
        page.locator("td a").first.click()
        page.locator("a[href*='playback']").first.click()
        assert f".@...o......{EVIL}" in checked_text(page) and "Frame 1 of 5" in checked_text(page)
        page.get_by_role("button", name="Play").click()
        page.get_by_text("Frame 5 of 5").wait_for()
        assert f"{EVIL} At cell 5" in checked_text(page) and page.inner_text("#gauges").split() == ["distance", "0"]
