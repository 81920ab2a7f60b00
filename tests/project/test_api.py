"""The Python API, as a script or a notebook uses it."""

import asyncio
import os
import re
import runpy
import signal
import sys
import threading

import pytest
from support import project as support
from support.created import create
from support.docs import blocks
from support.project import PERFECT, eventually, harness, tickets

from metaharness import MetaharnessError, Project


@pytest.mark.slow
def test_the_manuals_example_and_then_the_command_line(tmp_path, serve, monkeypatch):
    model = serve(
        lambda asked: re.findall(r" is (\w+)", asked.prompt)[-1] if str(asked.body).count("ticket") > 1 else "red"
    )
    script = "".join(blocks("python.md", "python"))
    script = re.sub(r"model = \{.*", f"model = {model.settings()}", script)
    script = script.replace('"model": model', '"model": model, "sandbox": {"kind": "process"}')
    folder = support.Project(tmp_path)
    folder.write_rows("tickets.csv", tickets(40))
    monkeypatch.chdir(tmp_path)
    left = runpy.run_path(str(folder.write("script.py", script)), run_name="__main__")
    assert left["scores"].max() == 1 and len(left["hardest"]) == 12 and left["events"][0]["kind"] == "input"
    promoted = left["project"].show("promoted")["id"]
    assert promoted in (tmp_path / "report.html").read_text() and (tmp_path / "exported/harness.py").exists()
    calls, run = len(model.asked), support.Project(tmp_path / "run")
    assert promoted in run.run("search", "--candidates", 2).stdout
    assert len(model.asked) == calls and run.value("SELECT count(*) FROM studies") == 1


def test_by_hand_inside_a_running_loop(tmp_path, capsys):
    project = create(tmp_path / "p", 40, promotion={"promote": "ask"})
    assert project.candidates()["score"].empty
    better = support.Project(tmp_path).write("better/harness.py", PERFECT).parent

    async def cell():
        return project.submit(better, hypothesis="The last word."), project.heldout()

    identifier, outcome = asyncio.run(cell())
    assert (identifier, outcome.best, outcome.promoted) == ("c001", "c001", None)
    assert project.report()["waiting"] == "c001" and "metaharness promote" in outcome.summary
    assert "c001 better: score 1.000" in capsys.readouterr().err
    assert project.promote().promoted == "c001"
    assert project.frontier()[["id", "score", "promoted"]].to_numpy().tolist() == [["c001", 1, True]]
    assert project.diff("seed", "promoted")["files"][0]["path"] == "harness.py"
    assert {run["split"] for run in project.show("best")["results"]} == {"search"}
    caveats = project.report()["caveats"]
    assert "unseal" not in str(caveats)
    assert {run["split"] for run in project.show("best", unseal=True)["results"]} == {"search", "heldout"}
    assert "unseal" in str(project.report()["caveats"])
    frame = project.sql("FROM (VALUES (9007199254740993, '007', 'NA', [1]), (NULL, '1', NULL, [])) t(n, a, b, n)")
    assert frame.iloc[0].tolist() == [2**53 + 1, "007", "NA", [1]] and frame.columns.is_unique
    for call, message in (
        (lambda: project.show("betterr"), "`better`"),
        (lambda: project.search(usd="lots"), "^usd: "),
        (lambda: project.heldout(["c001"]), "a list"),
        (lambda: project.export("best", tmp_path / ("x" * 300)), "too long"),
        (lambda: Project(tmp_path), "metaharness.toml"),
    ):
        with pytest.raises(MetaharnessError, match=message):
            call()


def test_an_interrupt_in_a_notebook_stops_the_search_and_nothing_else(tmp_path):
    flag = tmp_path / "started"
    slow = f"if not os.path.exists({str(flag)!r}): open({str(flag)!r}, 'w').close(); time.sleep(60)"
    project = create(tmp_path / "p", seed=harness(slow, "return 'red'", top="import os, time"))

    async def cell():
        return project.search(candidates=0)

    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    before, loop = (os.getcwd(), list(sys.path), signal.getsignal(signal.SIGTERM)), asyncio.new_event_loop()  # noqa: PTH109
    try:
        threading.Thread(target=lambda: eventually(flag.exists) and os.kill(os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            loop.run_until_complete(cell())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert (os.getcwd(), sys.path, signal.getsignal(signal.SIGTERM)) == before  # noqa: PTH109
        assert project.candidates()["status"].tolist() == ["pending"]
        assert loop.run_until_complete(cell()).best == "c000"
    finally:
        signal.signal(signal.SIGINT, former)
        loop.close()


@pytest.mark.slow
def test_a_task_files_helpers_count_on_every_call(tmp_path):
    files = support.Project(tmp_path).configure(
        task={"kind": "python", "data": "rows.csv"}, sandbox={"kind": "process"}
    )
    files.write("harness/harness.py", PERFECT)
    files.write("task.py", "from marks import MARK\ndef grade(episode, answer):\n    return MARK")
    files.write_rows("rows.csv", [{"input": n} for n in range(8)])
    project = Project(tmp_path, progress=False)
    for mark in (1, 0.5):
        files.write("marks.py", f"MARK = {mark}")
        project.search(candidates=0, heldout=False)
        assert project.show("seed")["score"] == mark and "marks" not in sys.modules
    files.run("search", "--candidates", 0, "--no-heldout")
    assert files.value("SELECT count(*) FROM studies") == 2
