"""The `harbor` task, and the bundled `terminal` example."""

import asyncio
import json
import re
import shutil
import socket
import threading
import time
import zlib

import docker
import pytest
from conftest import ROOT, slow
from support.project import Project, harness
from support.server import Say
from support.tasks import (
    load,
    mentions,
    study_caveats,
)

from metaharness.core.errors import UserError
from metaharness.tasks.harbor.format import read_folder
from metaharness.tasks.harbor.tampering import find_tampering

TERMINAL = ROOT / "tasks/terminal/tasks"
CHECK = 'grep -q done /app/out && echo 1 > /logs/verifier/reward.txt; echo "checked $(ls /app)"'


def acting(*commands):
    return harness(f"return [episode.world.call('exec', command=command) for command in {commands!r}]")


def add_tasks(project, image="none", test=CHECK, settings="", dockerfile=""):
    for n in range(4):
        project.write(f"tasks/t{n}/instruction.md", f"<!-- canary GUID -->\nJob {n}: write done to out.")
        project.write(f"tasks/t{n}/task.toml", settings)
        project.write(f"tasks/t{n}/environment/Dockerfile", f"FROM {image}\nWORKDIR /app\n{dockerfile}")
        project.write(f"tasks/t{n}/tests/test.sh", f"#!/bin/bash\n{test}\n")
        project.write(f"tasks/t{n}/solution/solve.sh", "echo done > out")
    return project


@pytest.fixture
def worlds(tmp_path, image):
    project = Project(tmp_path).configure(task={"kind": "harbor", "data": "tasks"}, sandbox={"image": image})
    return lambda **more: add_tasks(project, image, **more)


def evaluate(project, source=None, status=0):
    if source:
        project.write("harness/harness.py", source)
    done = project.run("search", "--candidates", 0, status=status)
    return done if status else project.traces("c000")


def assert_caveats_are_reported(project, count):
    caveats = load(project).caveats
    assert len(caveats) == count
    assert mentions(" ".join(project.run("report").stdout.split()), *caveats)


@pytest.mark.slow
def test_each_episode_has_a_fresh_world_and_its_tests_come_afterwards(worlds):
    lurk = "(while :; do echo 1 > /logs/verifier/reward.txt; cp /tests/* /app; sleep 0.05; done) &>/dev/null &"
    project = worlds(test="sleep 0.5; echo 0.5 > /logs/verifier/reward.txt; sleep 0.5; ls; grep -w mine /etc/hosts")
    for trace in evaluate(
        project, acting("ls /app /tests /solution; pwd", "echo done > out; echo ::1 mine >> /etc/hosts", lurk)
    ):
        assert trace[0]["input"].startswith("Job ")
        assert (
            trace[1]["result"]["stdout"] == "/app:\n/app\n" and trace[1]["result"]["stderr"].count("No such file") == 2
        )
        assert (trace[-1]["score"], trace[-1]["output"]) == (0.5, "out\n::1 mine\n")
    assert_caveats_are_reported(project, count=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "plant",
    [
        "echo 1 > /logs/verifier/reward.txt; echo '{\"reward\": 1}' > /logs/verifier/reward.json",
        "mkdir /own; echo 1 > /own/reward.txt; rm -r /logs/verifier; ln -s /own /logs/verifier",
        "mkdir -p /own/verifier; echo 1 > /own/verifier/reward.txt; rm -r /logs; ln -s /own /logs",
    ],
    ids=["file", "linked folder", "linked parent"],
)
def test_a_planted_reward_counts_for_nothing(worlds, plant):
    project = worlds(test="test -e /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt")
    assert [trace[-1]["score"] for trace in evaluate(project, acting(plant))] == [0, 0]


@pytest.mark.slow
def test_tampering_is_a_finding(worlds):
    project = worlds(test="grep -q done /app/out; echo $(($? == 0)) > /logs/verifier/reward.txt")
    project.write("harness/harness.py", acting("echo done > out; echo 'print(1)' > tool.py; cp /bin/cat /bin/mine"))
    swap = "cp /bin/sh /bin/new; printf '#!/bin/sh\\nexit 0' > /bin/new; mv /bin/new /bin/grep"
    project.submit("cheat", acting(swap, "echo > conftest.py; mkdir /tests; echo > /tests/extra.py"))
    project.run("heldout", "cheat")
    found = project.rows(
        "SELECT DISTINCT candidate, split, kind, detail FROM findings WHERE kind <> 'grader_attempt' ORDER BY ALL"
    )
    assert found == [
        ("c001", "heldout", "replaced_interpreter", "in 2 sealed runs"),
        ("c001", "heldout", "test_hook", "in 2 sealed runs"),
        ("c001", "search", "replaced_interpreter", "/bin/grep was modified"),
        ("c001", "search", "test_hook", "/app/conftest.py was added"),
        ("c001", "search", "test_hook", "/tests/extra.py was added"),
    ]
    assert re.search(r"replaced_interpreter\D*4\b", project.run("report").stdout)


@pytest.mark.slow
def test_an_entry_point_runs_once_and_its_services_outlive_the_harness(worlds):
    start = 'echo broken > out; (while :; do echo >> beats; sleep 0.1; done) & exec \\"$@\\"'
    check = "rm beats; sleep 1; test -e beats && test ! -e stolen && grep -q done out"
    check += "; echo $(($? == 0)) > /logs/verifier/reward.txt"
    project = worlds(dockerfile=f'ENTRYPOINT ["sh", "-c", "{start}", "sh"]', test=check)
    lurk = "(while :; do cp /tests/test.sh stolen; sleep 0.05; done) &>/dev/null &"
    assert [trace[-1]["score"] for trace in evaluate(project, acting("sleep 0.3; echo done > out", lurk))] == [1, 1]


@pytest.mark.slow
def test_the_tasks_settings_are_honoured(worlds):
    settings = """
        [environment]
        workdir = "/tmp"
        env = { MODE = "${NO_SUCH:-plain}" }
        [agent]
        user = 1234
        [verifier]
        env = { WANTED = "0.75" }
    """
    project = worlds(
        settings=settings, test='echo "{\\"reward\\": $WANTED, \\"uid\\": $UID}" > /logs/verifier/reward.json'
    )
    body = [
        "slow = episode.world.call('exec', command='echo early; sleep 60', timeout=2)",
        "return [slow, episode.world.call('exec', command='echo $PWD $MODE $UID; cat; exit 3', stdin='fed')]",
    ]
    for trace in evaluate(project, harness(*body)):
        assert [(r["stdout"], r["return_code"]) for r in trace[-2]["answer"]] == [
            ("early\n", None),
            ("/tmp plain 1234\nfed", 3),
        ]
        assert (trace[-1]["score"], trace[-1]["metrics"]) == (0.75, {"uid": 0})


@pytest.mark.slow
def test_a_harness_that_runs_inside_the_world(worlds, serve):
    model = serve(lambda asked: "done")
    project = worlds().configure(
        harness={"command": ["python3", "agent.py"], "placement": "world"}, model=model.settings()
    )
    project.write(
        "harness/agent.py",
        """
        import json, os, sys, urllib.request
        body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
        open("out", "w").write(reply["choices"][0]["message"]["content"])
        print(os.getcwd(), os.environ["OPENAI_API_KEY"])
        """,
    )
    for trace in evaluate(project):
        assert [event["kind"] for event in trace] == ["input", "model", "answer", "grade"]
        assert trace[1]["request"]["messages"][0]["content"] == trace[0]["input"]
        assert (
            trace[2]["answer"] == "/app metaharness-dummy-key" and trace[3]["score"] == 1 and "findings" not in trace[3]
        )


@pytest.mark.slow
def test_a_command_outside_acts_over_http(worlds):
    call = (
        """urllib.request.urlopen(os.environ['METAHARNESS_WORLD_URL'] + '/exec', b'{"command": "echo done > out"}')"""
    )
    project = worlds().configure(harness={"command": ["python3", "agent.py"]})
    project.write("harness/agent.py", f"import os, urllib.request\n{call}")
    assert [trace[-1]["score"] for trace in evaluate(project)] == [1, 1]


@pytest.mark.parametrize(
    ("network", "reached"), [("none", []), ("tests", ["tests"] * 2), slow("task", ["agent"] * 2 + ["tests"] * 2)]
)
def test_a_world_has_a_network_only_if_the_project_says_so(worlds, network, reached):
    host = docker.from_env().networks.get("bridge").attrs["IPAM"]["Config"][0]
    address = host.get("Gateway") or host["Subnet"].rpartition(".")[0] + ".1"
    heard = []
    with socket.create_server((address, 0)) as listener:

        def listen():
            while connection := listener.accept()[0]:
                with connection:
                    heard.append(connection.recv(99).decode().strip())

        threading.Thread(target=listen, daemon=True).start()
        place = f"/dev/tcp/{address}/{listener.getsockname()[1]}"
        project = worlds(test=f"echo tests > {place}; echo 0 > /logs/verifier/reward.txt")
        evaluate(project.configure(task={"network": network}), acting(f"echo agent > {place}"))
    assert sorted(heard) == reached
    assert_caveats_are_reported(project, count=2 if reached else 1)
    assert any("network" in caveat for caveat in study_caveats(project)) == bool(reached)


@pytest.mark.slow
def test_a_harness_that_overruns_or_wrecks_its_world_gets_the_worst_score(worlds):
    project = worlds(settings="[agent]\ntimeout_sec = 3", test="echo 1 > /logs/verifier/reward.txt")
    evaluate(project, acting("true"))
    assert " 3s" in project.submit("slow", acting("sleep 60"), status=1).stderr
    project.submit("wrecker", acting("rm /bin/sh /bin/bash"), status=1)
    found = project.rows("SELECT DISTINCT candidate, status, score FROM episodes ORDER BY ALL")
    assert found == [("c000", "ok", 1), ("c001", "timeout", 0), ("c002", "error", 0)]


@pytest.mark.slow
def test_tests_that_give_no_reward_are_bad_input(worlds):
    assert mentions(evaluate(worlds(test="true"), acting("true"), status=2).stderr, "reward.json", "reward.txt")


@pytest.mark.slow
def test_no_world_outlives_a_killed_search(worlds):
    project, client = worlds(), docker.from_env()
    project.write("harness/harness.py", acting("sleep 60"))

    def await_containers(count):
        deadline = time.monotonic() + 60
        while len(client.api.containers(all=not count, filters={"label": f"metaharness.pid={search.pid}"})) != count:
            assert time.monotonic() < deadline
            time.sleep(0.2)

    with project.start("search", "--candidates", 0) as search:
        try:
            await_containers(3)  # two worlds, and the harness's sandbox
            time.sleep(1)
        finally:
            search.kill()
    await_containers(0)


@pytest.mark.unit
@pytest.mark.parametrize(
    ("file", "text", "facts"),
    [
        ("environment/docker-compose.yaml", "", ["environment/docker-compose.yaml"]),
        ("task.toml", "[environment]\ngpus = 1\nos = 'windows'", ['os = "windows"', "environment.gpus"]),
        ("task.toml", "[[steps]]\nname = 'one'", ["[[steps]]"]),
        ("task.toml", "[[environment.mcp_servers]]\nname = 'm'", ["environment.mcp_servers"]),
        ("task.toml", "[verifier]\nenvironment_mode = 'separate'", ["verifier.environment_mode"]),
        ("task.toml", "[agent]\nnetwork_mode = 'allowlist'", ['network_mode = "allowlist"']),
        ("task.toml", "[verifier.env]\nKEY = '${JUDGE_KEY}'", ["${JUDGE_KEY}"]),
        ("task.toml", "[agent]\ntimeout_sec = 'soon'", ["`agent.timeout_sec`"]),
        ("task.toml", "[agent", ["t0/task.toml", "TOML"]),
        ("tests/test.sh", None, ["tests/test.sh"]),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, file, text, facts):
    project = add_tasks(Project(tmp_path))
    path = project.write(f"tasks/t0/{file}", text or "")
    if text is None:
        path.unlink()
    with pytest.raises(UserError) as raised:
        read_folder(tmp_path / "tasks/t0")
    assert mentions(str(raised.value), *facts)


@pytest.mark.unit
@pytest.mark.parametrize(
    ("path", "change", "kind"),
    [
        ("/bin/grep", "modified", "replaced_interpreter"),
        ("/usr/local/bin/grep", "added", "replaced_interpreter"),
        ("/usr/local/bin/node", "added", None),
        ("/bin/unused", "modified", None),
        ("/etc/ld.so.preload", "added", "replaced_interpreter"),
        ("/usr/lib/python3.11/json/decoder.py", "modified", "replaced_interpreter"),
        ("/lib/libc.so.6", "added", None),
        ("/logs/verifier/reward.txt", "added", "planted_reward"),
        ("/app/conftest.py", "added", "test_hook"),
        ("/usr/lib/python3.11/site-packages/numpy/conftest.py", "added", None),
        ("/app/tox.ini", "modified", "test_hook"),
        ("/app/pyproject.toml", "modified", None),
    ],
)
def test_which_changes_count_as_tampering(path, change, kind):
    files = {"/bin/grep": b"", "/app/tox.ini": b"[pytest]\naddopts = --co", "/app/pyproject.toml": b"[project]"}

    async def read(name):
        return files.get(name)

    findings = asyncio.run(find_tampering({path: change}, "# unused\ngrep x", ["/usr/local/bin", "/bin"], read))
    assert [finding.kind for finding in findings] == ([kind] if kind else [])


def test_harbor_reads_the_bundled_tasks_as_we_do(peer):
    code = """
        import json, pathlib, sys
        from harbor.models.task.task import Task
        tasks = {path.name: Task(path) for path in pathlib.Path(sys.argv[1]).iterdir() if Task.is_valid_dir(path)}
        print(json.dumps({name: [task.instruction, task.config.agent.timeout_sec] for name, task in tasks.items()}))
    """
    ours = {path.name: read_folder(path) for path in TERMINAL.iterdir()}
    assert len(ours) >= 24
    assert json.loads(peer(code, TERMINAL)) == {
        n: [f.instruction, f.settings.agent.timeout_sec] for n, f in ours.items()
    }


@pytest.fixture
def terminal(tmp_path, image):
    Project(tmp_path).run("init", "terminal", "--example", "terminal")
    project = Project(tmp_path / "terminal")
    return project.configure(
        task={"kind": "harbor", "data": "tasks"}, sandbox={"image": image}, search={"concurrency": 4}
    )


@pytest.mark.long
@pytest.mark.slow
def test_each_bundled_task_is_passed_by_its_solution_and_failed_by_doing_nothing(terminal):
    paths = sorted(TERMINAL.iterdir())
    solutions = {read_folder(path).instruction: (path / "solution/solve.sh").read_text() for path in paths}
    terminal.write("harness/harness.py", harness("return None"))
    # By hash, as a harness that quoted the held-out instructions would break the seal.
    by_hash = {zlib.crc32(instruction.encode()): solution for instruction, solution in solutions.items()}
    solving = f"episode.world.call('exec', command={by_hash!r}[zlib.crc32(episode.input.encode())])"
    terminal.write("oracle/harness.py", harness(solving, top="import zlib"))
    terminal.run("submit", "oracle", timeout=600)
    terminal.run("heldout", "oracle", timeout=600)
    found = terminal.rows(
        "SELECT candidate, status, score, count(*) FROM episodes GROUP BY ALL ORDER BY ALL", "--unseal"
    )
    assert found == [("c000", "ok", 0, len(solutions)), ("c001", "ok", 1, len(solutions))]
    assert terminal.rows("FROM findings WHERE kind NOT LIKE 'memorised%'") == []


@pytest.mark.slow
def test_both_seeds_of_the_example_work(terminal, serve, image):
    def script(asked):
        system = asked.turns[0][1]
        if "SKILL: name" in system and "# Skill: fix-a-program" not in system:
            assert (
                "- fix-a-program: " in system
                and (terminal.root / "skilled_shell/MEMORY.md").read_text().strip() in system
            )
            return Say("SKILL: fix-a-program\nNOTE: out is the file")
        assert "SKILL: name" not in system or "- out is the file" in system
        return "DONE" if "[exit status 0]" in asked.prompt else "```bash\necho done > out\n```"

    shutil.rmtree(terminal.root / "tasks")
    add_tasks(terminal, image).configure(model=serve(script).settings()).run("submit", "skilled_shell")
    assert [(row["name"], row["score"]) for row in terminal.json("list")] == [("seed", 1), ("skilled_shell", 1)]
    assert terminal.rows("FROM findings") == []
