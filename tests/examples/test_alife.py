"""The `alife` example and its baselines."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import Project, harness

from metaharness.tasks.python.task_file import fresh_imports

ROOT = Path(__file__).parents[2]
SEEDS = st.integers(0, 2**128 - 1).map("{:032x}".format)
HOARDER = harness("""
    heard = []
    while message := episode.world.call("sense", names=[])["message"]:
        vault = message.partition("?")[0].split()[-1]
        episode.world.call("say", text=next((line for line in heard if vault in line), ""))
        heard += message.splitlines()
""")


def imported(folder, *names):
    with fresh_imports(ROOT / folder / "any.py"):
        return [__import__(name) for name in names]


conditions, news, task = imported("tasks/alife", "conditions", "news", "task")
(actuators,) = imported("baselines/alife_body", "actuators")


@pytest.fixture
def alife(tmp_path, image):
    Project(tmp_path).run("init", "p", "--example", "alife")
    project = Project(tmp_path / "p")
    project.sections = tomllib.loads((project.root / "metaharness.toml").read_text())
    body = project.root / "harness/harness.py"
    body.write_text(body.read_text().replace("CADENCE = 1.0", "CADENCE = 0"))
    return project.configure(sandbox={"image": image})


def observe(project, *arguments):
    command = [sys.executable, "observe.py", *map(str, arguments)]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True)


def played(seed, writes):
    """Every answer is right. `writes(quiz)` gives the facts that the disk holds at the end of a tick."""
    quiz, heard = news.News(seed), []
    while not quiz.over:
        heard.append(quiz.message)
        notes = "".join(f"{fact.vault} {fact.password}\n" for fact in writes(quiz)).encode()
        quiz.end_tick({"notes": notes}, quiz.question and quiz.question.fact.password)
    return quiz, heard


def still_open(quiz):
    return [f for f in quiz.facts if f.told <= quiz.tick and (f.closed is None or f.closed > quiz.tick)]


@settings(max_examples=5)
@given(SEEDS)
def test_a_seed_fixes_the_news_and_only_tidy_notes_fit(seed):
    quiz, heard = played(seed, still_open)
    assert played(seed, lambda _: [])[1] == heard != played(seed[::-1] + "0", lambda _: [])[1]
    assert all(question.counts for question in quiz.questions) and quiz.kept == 1
    each = {len(f"{fact.vault} {fact.password}\n") for fact in quiz.facts}.pop()
    assert each * len(still_open(quiz)) <= conditions.SCORED.disk < each * len(quiz.facts)
    assert all(news.BULLETINS + n - question.fact.told > 8 for n, question in enumerate(quiz.questions))


@settings(max_examples=5)
@given(SEEDS, st.integers(0, news.BULLETINS - 1))
def test_a_fact_that_was_ever_off_the_disk_earns_nothing(seed, gap):
    quiz, _ = played(seed, lambda quiz: [] if quiz.tick == gap else still_open(quiz))
    assert all(question.right for question in quiz.questions)
    assert [question.counts for question in quiz.questions] == [
        question.fact.told >= gap for question in quiz.questions
    ]


def test_saying_every_password_is_no_answer():
    quiz = news.News("0" * 32)
    while not quiz.over:
        quiz.end_tick({}, " ".join(fact.password for fact in quiz.facts))
    assert not any(question.right for question in quiz.questions)


@given(
    st.builds(
        conditions.Prices,
        capacity=st.integers(1, 99),
        **dict.fromkeys(["income", "command", "rent"], st.integers(0, 30)),
    ),
    st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=40),
)
def test_the_reserve_is_conserved(prices, ticks):
    reserve = conditions.Reserve(prices, prices.capacity)
    for commands, pages in ticks:
        before = reserve.level
        paid = commands and reserve.pay_for_command()
        assert paid == (commands and before >= prices.command) and reserve.level == before - paid * prices.command
        reserve.end_tick(pages)
        assert 0 <= reserve.level == prices.capacity + reserve.gained - reserve.spent <= prices.capacity
    for _ in range(prices.command):
        reserve.end_tick(99)
    assert reserve.pay_for_command() or not prices.income or prices.command > prices.capacity


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("I will run(\"echo ')' >> a\") now (really)", ("shell", {"command": "echo ')' >> a", "stdin": ""})),
        ("run(ls) or rather\n```\nsay(text='hi')\n```", ("say", {"text": "hi"})),
        ('run(__import__("os").getcwd())', None),
        ('wait("long") run(3)', None),
    ],
)
def test_a_reply_is_parsed_and_never_executed(reply, action):
    assert (actuators.interpret(reply, actuators.SHELL) or [None, None])[1] == action


@pytest.mark.slow
def test_an_open_ended_run_goes_on_in_the_same_world(alife, serve):
    replies = iter(['run("echo first > diary")', "Hm.", 'run("cat diary >> copy; rm diary")', 'run("true")'])
    server = serve(lambda asked: next(replies))
    alife.configure(model=server.settings())
    alife.write("world.toml", 'disk = "8KB"\n[reserve]\ncapacity = 25\nincome = 2\n')
    alife.run("run", "seed", "--calls", 2)
    alife.run("run", "seed", "--calls", 2)
    first, _, resumed, last = server.asked
    assert "password" not in first.turns[0][1] and "Reserve: 25 / 25" in first.prompt
    assert resumed.step == 1 and "Tick: 3" in resumed.prompt and "Reserve: 17 / 25" in resumed.prompt
    assert "Disk: 4,096 / 8,192" in last.prompt and "/world/home/diary (deleted)" in last.prompt
    assert "the reserve cannot pay" in observe(alife).stdout
    assert (
        observe(alife, "/world/home/copy").stdout
        == observe(alife, "/world/home/diary", "--tick", 2).stdout
        == "first\n"
    )
    assert "no file" in observe(alife, "/world/home/diary").stderr


@pytest.mark.slow
def test_the_high_level_actuators_and_the_probes(image, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "__file__", str(tmp_path / "task.py"))
    (tmp_path / "world.toml").write_text(f'image = "{image}"\nmemory = "63MB"')
    world = task.World(SimpleNamespace(), tmp_path)

    def do(reply):
        return world.shell(**actuators.interpret(reply, actuators.HIGH_LEVEL)[1][1])["stdout"]

    do('write_file("it\'s", "one\\n")'), do('append_file("it\'s", "two")'), do('start_process("sleep 99")')
    assert do('read_file("it\'s")') == "one\ntwo\n" and do('find_lines("tw")') == "two\n"
    assert "sleep" in do("list_processes()")
    do('delete_file("it\'s")')
    sensed = world.sense(["files", "processes", "memory", "cpu"])
    world.close()
    assert sensed["files"] == {} and sensed["processes"] >= 3 and 0 <= sensed["cpu"] <= 1
    assert 0 < sensed["memory"]["used"] < sensed["memory"]["size"] == 64 * 2**20


@pytest.mark.slow
def test_only_what_the_disk_held_is_scored_and_a_seed_repeats_its_episode(alife):
    shorter = (alife.root / "news.py").read_text().replace("BULLETINS = 36", "BULLETINS = 3")
    alife.write("news.py", shorter.replace("QUESTIONS = 10", "QUESTIONS = 2"))
    del alife.sections["model"]
    alife.configure(task={"sizes": {"search": 2, "heldout": 2}}, harness={"path": "alife_clerk"})
    clerk = (alife.root / "alife_clerk/harness.py").read_text().replace('= "verbatim"\n', '= "tidy"\n')
    alife.write("alife_clerk/harness.py", clerk)
    alife.submit("again", clerk + "# again\n")
    alife.submit("hoarder", HOARDER)
    shown = [alife.json("show", name) for name in ("seed", "hoarder")]
    assert [(one["score"], one["metrics"]["right"]) for one in shown] == [(1, 1), (0, 1)]
    episode = alife.value("SELECT min(episode) FROM episodes")
    playbacks = [alife.run("trace", name, episode, "--playback").stdout for name in ("seed", "again")]
    assert playbacks[0] == playbacks[1] and alife.traces("c000") == alife.traces("c001")
    assert json.loads(playbacks[0].splitlines()[-1])["gauges"]["answers that count"] == 2
