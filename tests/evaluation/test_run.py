"""`metaharness run`: open-ended, unscored, resumable and never cached."""

import json
import signal

import pytest
from support.browser import browsing, checked_text, viewing
from support.outcomes import has_line_with
from support.project import ECHO, Project, eventually, harness
from support.server import KEY

from metaharness import Playback
from metaharness.project.files import ProjectFiles

COUNTER = '''
"""Count."""

def episodes():
    return [{"input": f"count {n}"} for n in range(10)]

class World:
    def __init__(self, episode, run_folder=None):
        self.marks = run_folder and run_folder / "marks"

    def mark(self, ballast=""):
        with self.marks.open("a") as file:
            file.write("x")
        return len(self.marks.read_text())

def grade(episode, answer, world):
    raise AssertionError("a run is never graded")
'''
FOREVER = harness("""
    while True:
        self.ctx.model("the same", temperature=0, max_tokens=8)
        episode.world.call("mark")
""")


@pytest.fixture
def counter(tmp_path, serve):
    project = Project(tmp_path)
    project.write("task.py", COUNTER)
    project.write("harness/harness.py", FOREVER)
    project.server = serve(lambda asked: f"ok {asked.key}")
    model = project.server.settings(price={"input": 1000, "output": 1000})
    return project.configure(task={"kind": "python"}, model=model, sandbox={"kind": "process", "calls": 2})


def events(project, name="seed"):
    path = project.state / "runs" / name / "trace.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def marks(project, name="seed"):
    return [event["result"] for event in events(project, name) if "result" in event]


def test_a_run_goes_on_is_paid_for_and_is_never_scored(counter):
    first = counter.run("run", "seed", "--calls", 4)
    assert "--calls" in first.stdout and "Continuing" not in first.stderr
    shown = counter.run("run", "c000", "--calls", 3)
    assert has_line_with(shown.stderr, "Continuing", "runs/seed")
    assert has_line_with(shown.stdout, "action", "mark", 7)
    assert marks(counter) == [1, 2, 3, 4, 5, 6, 7] and len(counter.server.asked) == 7
    assert [event["seq"] for event in events(counter)] == list(range(16))
    assert KEY not in json.dumps(events(counter)) + shown.stdout
    spend = counter.rows("SELECT role, calls, input_tokens, (SELECT count(*) FROM all_episodes) FROM spend", "--unseal")
    assert spend == [("run", 7, counter.server.input_tokens, 0)]


def test_a_run_stops_within_its_allowance_and_the_budget(counter):
    def paid():
        return (counter.server.input_tokens + counter.server.output_tokens) / 1000

    counter.configure(budget={"usd": 1})
    assert "--usd" in counter.run("run", "seed", "--usd", "0.6").stdout
    assert 0 < (first := paid()) <= 0.6
    assert has_line_with(counter.run("run", "seed", "--usd", 5, status=1).stderr, "usd", "[budget]")
    assert first < paid() <= 1


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_stopped_run_loses_nothing(counter, how):
    with counter.start("run", "seed", stdout=(counter.root / "out").open("w")) as process:
        assert eventually(lambda: len(marks(counter)) > 5)
        process.send_signal(how)
        assert process.wait() == (130 if how == signal.SIGINT else -how)
    before, done = events(counter), len((counter.state / "runs/seed/world/marks").read_text())
    assert done - marks(counter)[-1] <= 1
    with (counter.state / "runs/seed/trace.jsonl").open("a") as file:
        file.write('{"kind": "tor')
    counter.run("run", "seed", "--calls", 1)
    assert events(counter)[: len(before)] == before and marks(counter)[-1] == done + 1
    assert 0 <= counter.value("SELECT calls FROM spend") - len(counter.server.asked) <= 1


def test_any_candidate_runs_on_any_episode_that_is_not_sealed(project, serve):
    project.write("harness/harness.py", ECHO)
    project.configure(model=serve(lambda asked: asked.prompt).settings())
    assert "answer: ticket" in project.run("run", "seed").stdout
    episode = events(project)[0]["episode"]
    assert episode in project.run("run", "seed", "--episode", "zz", status=2).stderr
    assert "../up" in project.run("run", "seed", "--name", "../up", status=2).stderr
    files = ProjectFiles(project.root)
    sealed = files.task_data(files.task(), files.archive()).splits.items["heldout"][0].id
    refusal = project.run("run", "seed", "--name", "b", "--episode", sealed, status=2).stderr
    assert has_line_with(refusal, "search", sealed)
    assert not (project.state / "runs/b").exists()


@pytest.mark.slow
def test_no_limit_of_an_episode_ends_a_run(counter):
    source = """
        import time
        for n in range(70):
            print("x" * 900)
            episode.world.call("mark", ballast="y" * 2**20)
        time.sleep(1.5)
        raise ValueError("the end")
    """
    counter.write("harness/harness.py", harness(source))
    counter.configure(sandbox={"timeout": 1, "output": 1024})
    assert "ValueError: the end" in counter.run("run", "seed", status=1).stderr
    assert marks(counter)[-1] == 70 and events(counter)[-1]["kind"] == "error"
    assert "".join(event["text"] for event in events(counter) if event["kind"] == "output") == ("x" * 900 + "\n") * 70


@pytest.mark.slow
def test_a_command_runs_until_its_time_is_up(counter):
    counter.configure(harness={"command": "echo begun >&2; sleep 100"})
    shown = counter.run("run", "seed", "--time", "4s").stdout
    assert "output: begun" in shown and "--time" in shown


@pytest.mark.slow
def test_a_harness_that_learns_runs_from_its_snapshot(project):
    learner = harness("return self.seen", init="self.seen = 0") + "\n    def learn(self, *_):\n        self.seen += 1\n"
    project.write("harness/harness.py", learner)
    assert "reevaluate c000" in project.run("run", "seed", status=2).stderr
    project.run("reevaluate", "c000")
    assert "answer: 20" in project.run("run", "seed").stdout


@pytest.mark.slow
def test_the_viewer_shows_a_run(counter, chromium):
    counter.write("harness/harness.py", harness("while episode.world.call('mark', ballast='<img src=x>') < 70: pass"))
    counter.run("run", "seed")
    (playback := Playback()).add("<img src=x> a frame")
    (counter.state / "runs/seed/world/playback.jsonl").write_bytes(bytes(playback))
    with viewing(counter) as origin, browsing(chromium, origin, width=375) as page:
        page.goto(origin)
        for link in ("Runs", "seed", "The latest"):
            page.get_by_role("link", name=link, exact=True).click()
        assert "<img src=x>" in checked_text(page) and "13 to 72 of 72" in checked_text(page)
        page.get_by_text("Watch it").click()
        assert "<img src=x> a frame" in checked_text(page)
