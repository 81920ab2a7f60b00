"""The conformance suite: every sandbox is held to each guarantee that it claims."""

import asyncio
import os
import socket
import uuid
import zipfile

import pytest
from support.processes import running
from support.project import eventually, harness

from metaharness.core.config import SandboxConfig
from metaharness.project.state import Project
from metaharness.sandboxes import open_sandbox
from metaharness.sandboxes.base import GUARANTEES

CLAIMS = {"docker": GUARANTEES, "bubblewrap": GUARANTEES, "process": ("environment", "time", "output")}
every_sandbox = pytest.mark.parametrize("sandbox", CLAIMS, indirect=True)


def claiming(guarantee):
    return pytest.mark.parametrize("sandbox", [kind for kind in CLAIMS if guarantee in CLAIMS[kind]], indirect=True)


@pytest.fixture
def probe(project, sandbox):
    """Runs the lines as one episode among three that behave, and returns that episode's result and trace."""

    def run(*lines, top="", **limits):
        project.write(
            "task.py",
            """
            def episodes():
                yield from ({"input": name, "split": "search"} for name in ("probe", "a", "b", "c"))
                yield from ({"input": name, "split": "heldout"} for name in "yz")

            def grade(episode, answer):
                return 1
            """,
        )
        body = harness(*lines, top="import os, socket, subprocess, sys, time\n" + top)
        guard = "    def run(self, episode):\n        if episode.input != 'probe':\n            return 'fine'\n"
        project.write("harness/harness.py", body.replace("    def run(self, episode):\n", guard))
        project.sections = {}
        project.configure(task={"kind": "python"}, sandbox=sandbox | limits)
        opened = Project(project.root)
        opened.search(opened.limits(candidates="0"), heldout=False)
        archive = opened.archive()
        found = [(result, archive.trace(result)) for result in archive.results(archive.seed, "search").values()]
        assert [result.answer for result, trace in found if trace[0]["input"] != "probe"] == ["fine"] * 3
        return next(pair for pair in found if pair[1][0]["input"] == "probe")

    return run


ATTEMPT = """
def works(action):
    try:
        action()
    except OSError:
        return False
    return True
"""


@every_sandbox
def test_claims_are_the_ones_tested_here(sandbox, tmp_path):
    opened = asyncio.run(open_sandbox(SandboxConfig.parse(**sandbox), tmp_path, [], print))
    assert opened.enforces == CLAIMS[sandbox["kind"]]


@claiming("environment")
def test_environment(probe, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    result, _ = probe("return dict(os.environ)")
    assert "METAHARNESS_SOURCE" in result.answer
    assert not {"HOST_SECRET", "TEST_KEY"} & set(result.answer)


@claiming("time")
def test_time(probe):
    word = f"987.{uuid.uuid4().int % 10**9}"
    result, _ = probe(f"subprocess.Popen(['sleep', '{word}'])", "while True: pass", timeout="2s")
    assert (result.status, result.score) == ("timeout", 0)
    assert eventually(lambda: not running(word))


@claiming("output")
def test_output(probe):
    result, trace = probe(
        "for _ in range(300): os.write(1, b'\\xff' + b'x' * 99_999)", "self.ctx.log(late=1)", "return 1", output="10KB"
    )
    (text,) = [event["text"] for event in trace if event["kind"] == "output"]
    assert result.status == "ok"
    assert len(text) < 10_400 and text.startswith("\ufffdxxx") and text.endswith("were dropped]")
    assert "log" not in [event["kind"] for event in trace]


@claiming("network")
def test_network(probe):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        socket.create_connection(address).close()
        result, _ = probe(
            f"return works(lambda: socket.create_connection({address}, 2)), open('/proc/net/route').readlines()[1:]",
            top=ATTEMPT,
        )
    assert result.answer == [False, []]


@claiming("files")
def test_files(probe, project):
    paths = [str(project.root / "task.py"), str(project.state), __file__, f"/proc/{os.getpid()}/environ"]
    result, _ = probe(f"return [path for path in {paths} if os.path.exists(path)]")
    assert result.answer == []


@claiming("user")
def test_user(probe):
    result, _ = probe(
        "status = dict(line.split(':') for line in open('/proc/self/status'))",
        "return [os.getuid(), works(lambda: os.setuid(0)), int(status['CapEff'], 16), int(status['NoNewPrivs'])]",
        top=ATTEMPT,
    )
    assert result.answer[0] != 0
    assert result.answer[1:] == [False, 0, 1]


@claiming("user")
def test_the_supervisor_is_out_of_reach(probe):
    result, _ = probe(
        "for signal in (2, 9, 15, 19): os.kill(1, signal)",
        "return [works(lambda: open(path, 'wb')) for path in ('/proc/1/fd/1', '/proc/1/mem')]",
        top=ATTEMPT,
    )
    assert result.answer == [False, False]


@claiming("source")
def test_source(probe):
    result, _ = probe(
        "here = os.path.dirname(__file__)",
        "writes = [lambda: open(__file__, 'a'), lambda: os.chmod(__file__, 0o777), lambda: os.unlink(__file__)]",
        "writes += [lambda path=path: open(path + '/new', 'w') for path in (here, here + '/../lib', '', '/dev')]",
        "return [works(write) for write in [*writes, lambda: open('scratch', 'w')]]",
        top=ATTEMPT,
    )
    assert result.answer == [False] * 7 + [True]


@claiming("memory")
@pytest.mark.parametrize(
    "hog",
    [
        "hoard = bytearray(600 << 20)",
        "import mmap; shared = mmap.mmap(-1, 600 << 20); [shared.write(b'x' * (1 << 20)) for _ in range(600)]",
    ],
    ids=["heap", "shared"],
)
def test_memory(probe, hog):
    result, _ = probe(hog, "time.sleep(10)", "return 'kept it'", memory="200MB")
    assert (result.status, result.score) == ("error", 0)


@claiming("processes")
def test_processes(probe):
    result, _ = probe(
        "time.sleep(1)",
        "return sum(works(lambda: subprocess.Popen(['sleep', '30'])) for _ in range(100))",
        top=ATTEMPT,
        processes=10,
    )
    assert 10 <= result.answer <= 10 + 2 * 16  # the other episodes' places are free by then


@claiming("disk")
def test_disk(probe):
    result, _ = probe(
        "def fill(path, size):",
        "    with open(path, 'wb') as file: file.write(bytes(size << 20))",
        "time.sleep(1)",
        "return [works(lambda: fill(path, size)) for path in ('big', '/dev/shm/big') for size in (2, 20)]",
        top=ATTEMPT,
        disk="8MB",
    )
    assert result.answer == [True, False, True, False]


@every_sandbox
def test_a_death_costs_only_its_own_episode(probe):
    result, trace = probe("os.kill(os.getppid(), 9) if os.getppid() != 1 else None", "os._exit(0)")
    assert (result.status, result.score) == ("error", 0)
    assert any("run_again_alone_because" in event.get("fields", {}) for event in trace)


@every_sandbox
def test_listed_packages_can_be_imported(probe, project):
    with zipfile.ZipFile(project.root / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "VALUE = 41")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    result, _ = probe(
        "import importlib.util, tiny",
        "return tiny.VALUE + 1, bool(importlib.util.find_spec('duckdb'))",
        packages=["tiny-1.0-py3-none-any.whl"],
    )
    assert result.answer == [42, False]


@every_sandbox
def test_nothing_outlives_a_killed_search(project, sandbox):
    word = f"986.{uuid.uuid4().int % 10**9}"
    project.write("harness/harness.py", harness(f"subprocess.run(['sleep', '{word}'])", top="import subprocess"))
    with project.configure(sandbox=sandbox).start("search", "--candidates", 0) as search:
        assert eventually(lambda: running(word))
        search.kill()
    assert eventually(lambda: not running(word))
    if sandbox["kind"] == "docker":
        import docker

        ours = {"label": f"metaharness.pid={search.pid}"}
        assert eventually(lambda: not docker.from_env().api.containers(all=True, filters=ours))


def test_a_dockerfile_is_built_with_its_own_folder(project, image):
    project.write("image/colour", "blue")
    project.write("image/Dockerfile", f"FROM {image}\nCOPY colour /colour\nENV PYTHONPATH=/mine\n")
    project.write("harness/harness.py", harness("import sys", "return open('/colour').read(), '/mine' in sys.path"))
    project.configure(sandbox={"kind": "auto", "dockerfile": "image/Dockerfile"}).run("search", "--candidates", 0)
    assert project.rows("SELECT DISTINCT answer FROM episodes") == [('["blue", true]',)]


def test_a_dockerfile_beside_the_data_cannot_copy_it(project, image):
    project.write("Dockerfile", f"FROM {image}\nCOPY tickets.csv /\n")
    project.configure(sandbox={"kind": "docker", "dockerfile": "Dockerfile"})
    assert "a folder of its own" in project.run("search", "--candidates", 0, status=2).stderr


def test_an_image_that_cannot_be_pulled_is_named(project, image):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{closed.getsockname()[1]}/absent:1"
        done = project.configure(sandbox={"kind": "docker", "image": name}).run("search", "--candidates", 0, status=1)
    assert name in done.stderr and not project.state.exists()


def test_auto_takes_bubblewrap_without_docker(project, bubblewrap, no_docker):
    done = project.configure(sandbox={"kind": "auto"}).run("search", "--candidates", 0)
    assert "Using bubblewrap" in done.stderr
    assert "Sandbox: bubblewrap" in done.stdout


@pytest.mark.slow
def test_the_process_fallback_runs_only_seeds_and_their_tunings(project, no_docker, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    project.write("harness/harness.py", harness("return episode.input.split()[-1] if GOOD else ''", top="GOOD = False"))
    done = project.configure(sandbox={"kind": "auto"}).run("search")
    assert "no isolation" in done.stderr
    assert "Promoted" in done.stdout and "could have read the held-out data" in done.stdout
    assert 'kind = "process"' in project.submit("stranger", harness("return 1"), status=2).stderr
    project.configure(proposer={"kind": "command", "command": ["true"]}).run("search", status=2)
    assert project.value("SELECT count(*) FROM candidates") == 2
