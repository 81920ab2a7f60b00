"""The conformance suite. Every registered kind, and one plug-in, must keep the contract in `SandboxKind`.

Each is also held to every guarantee that it claims.
"""

import asyncio
import os
import pickle
import socket
import sys

import docker
import psutil
import pytest
from conftest import slow
from support.engine import own_containers
from support.processes import cancel_until_done, running, stay_in, unique_sleep_seconds
from support.project import eventually, harness
from support.wheels import TINY_WHEEL, write_tiny_wheel

import metaharness
from metaharness.core.config import SandboxConfig
from metaharness.project.files import ProjectFiles
from metaharness.sandboxes import BUILT_IN, open_sandbox, sandbox_kind
from metaharness.sandboxes.base import GUARANTEES
from metaharness.sandboxes.channel import start_guest
from metaharness.sandboxes.cluster.recipe import Recipe

PLUGIN = "jail"
# An automatic kind only opens one of the others. test_auto_sandbox.py tests its choice.
KINDS = [name for name in BUILT_IN if not sandbox_kind(name).is_automatic] + [PLUGIN]
CLAIMS = {
    "docker": GUARANTEES,
    "bubblewrap": GUARANTEES,
    "process": ("environment", "time", "output"),
    PLUGIN: ("environment", "time", "output", "network", "files", "source"),
}

PLUGIN_SOURCE = f"""
import os, sys
from contextlib import asynccontextmanager

class Jail:
    enforces = {CLAIMS[PLUGIN]!r}
    identity = sys.version

    def __init__(self, context):
        pass

    @asynccontextmanager
    async def start(self, launch):
        command = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv", "--cap-drop", "ALL"]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for folder in ("/usr", "/bin", "/lib", "/lib64", os.path.realpath(sys.base_prefix)):
            command += ["--ro-bind-try", folder, folder]
        for folder in launch.scratch:
            command += ["--tmpfs", folder]
        for inside, outside in launch.mounts.items():
            command += ["--ro-bind", str(outside), inside]
        for name, value in dict(launch.environment, PATH="/usr/bin:/bin").items():
            command += ["--setenv", name, value]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]
        yield [*command, os.path.realpath(sys.executable), *launch.arguments]
"""

every_kind = pytest.mark.parametrize("sandbox", KINDS, indirect=True)


def kinds_claiming(guarantee):
    kinds = [kind for kind in KINDS if guarantee in CLAIMS.get(kind, ())]
    return pytest.mark.parametrize("sandbox", kinds, indirect=True)


@pytest.fixture
def installed_plugin(tmp_path, monkeypatch, bubblewrap):
    site = tmp_path / "site"
    info = site / "jail_plugin-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: jail_plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[metaharness.sandboxes]\n{PLUGIN} = jail_plugin:Jail\n")
    (site / "jail_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    yield
    sys.modules.pop("jail_plugin", None)


@pytest.fixture
def sandbox(request):
    """The [sandbox] table for a kind. If a new kind needs keys or a skip on some machines, add them here."""
    kind = request.param
    if kind == "docker":
        return {"kind": kind, "image": request.getfixturevalue("image")}
    if kind == "bubblewrap":
        request.getfixturevalue("bubblewrap")
    if kind == PLUGIN:
        request.getfixturevalue("installed_plugin")
    return {"kind": kind}


PROBE_TASK = """
def episodes():
    yield from ({"input": name, "split": "search"} for name in ("probe", "a", "b", "c"))
    yield from ({"input": name, "split": "heldout"} for name in "yz")

def grade(episode, answer):
    return 1
"""
PROBE_PRELUDE = """
import os, socket, subprocess, sys, time

def works(action):
    try:
        action()
    except OSError:
        return False
    return True
"""


@pytest.fixture
def probe(project, sandbox):
    """A function that runs lines of code as one episode, and returns that episode's result and trace.

    Three well-behaved episodes run beside it, and must be unharmed.
    """

    def run(*lines, **limits):
        project.write("task.py", PROBE_TASK)
        source = harness("if episode.input != 'probe':", "    return 'fine'", *lines, top=PROBE_PRELUDE)
        project.write("harness/harness.py", source)
        project.sections = {}
        project.configure(task={"kind": "python"}, sandbox=sandbox | limits)
        metaharness.Project(project.root, progress=False).search(candidates=0, heldout=False)

        archive = ProjectFiles(project.root).archive()
        by_input = {}
        for result in archive.results(archive.seed, "search").values():
            trace = archive.trace(result)
            by_input[trace[0]["input"]] = (result, trace)
        assert [by_input[name][0].answer for name in "abc"] == ["fine"] * 3
        return by_input["probe"]

    return run


# The contract


@every_kind
def test_it_claims_what_is_tested_here_and_opens_the_same_on_a_node(sandbox, tmp_path):
    kind = sandbox["kind"]
    assert kind in CLAIMS, f"Add {kind!r} to CLAIMS in this file, with the guarantees that it enforces."
    opened = asyncio.run(open_sandbox(SandboxConfig.parse(**sandbox), tmp_path, [], print))
    assert opened.name == kind
    assert opened.enforces == CLAIMS[kind]
    assert opened.identity

    recipe = pickle.loads(pickle.dumps(Recipe.from_sandbox(opened, tmp_path, [])))
    on_node = asyncio.run(recipe.open(tmp_path / "node"))
    assert (on_node.name, on_node.identity, on_node.image) == (opened.name, opened.identity, opened.image)


@every_kind
def test_a_death_costs_only_its_own_episode(probe):
    result, trace = probe("if os.getppid() != 1:", "    os.kill(os.getppid(), 9)", "os._exit(0)")
    assert (result.status, result.score) == ("error", 0)
    assert any("run_again_alone_because" in event.get("fields", {}) for event in trace)


@pytest.mark.parametrize("sandbox", [slow(kind) if kind == "docker" else kind for kind in KINDS], indirect=True)
def test_a_cancelled_start_leaves_nothing(tmp_path, sandbox):
    async def main():
        opened = await open_sandbox(SandboxConfig.parse(**sandbox), tmp_path, [], print)
        children_before = set(psutil.Process().children())
        for delay in (0, 0.001, 0.003, 0.01, 0.03, 0.1):
            task = asyncio.create_task(stay_in(start_guest(opened, "harness")))
            await asyncio.sleep(delay)
            await cancel_until_done(task)
        assert set(psutil.Process().children()) <= children_before

    asyncio.run(main())
    if sandbox["kind"] == "docker":
        assert eventually(lambda: not own_containers())


@every_kind
def test_nothing_outlives_a_killed_search(project, sandbox):
    seconds = unique_sleep_seconds()
    project.write("harness/harness.py", harness(f"subprocess.run(['sleep', '{seconds}'])", top="import subprocess"))
    with project.configure(sandbox=sandbox).start("search", "--candidates", 0) as search:
        assert eventually(lambda: running(seconds))
        search.kill()
    assert eventually(lambda: not running(seconds))
    if sandbox["kind"] == "docker":
        filters = {"label": f"metaharness.pid={search.pid}"}
        assert eventually(lambda: not docker.from_env().api.containers(all=True, filters=filters))


@pytest.mark.parametrize("sandbox", [kind for kind in KINDS if sandbox_kind(kind).installs_packages], indirect=True)
def test_only_listed_packages_can_be_imported(probe, project):
    write_tiny_wheel(project.root, value=41)
    result, _ = probe(
        "import importlib.util, tiny",
        "return tiny.VALUE + 1, bool(importlib.util.find_spec('duckdb'))",
        packages=[TINY_WHEEL],
    )
    assert result.answer == [42, False]


# The guarantees


@kinds_claiming("environment")
def test_the_hosts_variables_are_hidden(probe, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    result, _ = probe("return dict(os.environ)")
    assert "METAHARNESS_SOURCE" in result.answer
    assert not {"HOST_SECRET", "TEST_KEY"} & set(result.answer)


@kinds_claiming("time")
def test_a_timeout_ends_the_episode_and_its_children(probe):
    seconds = unique_sleep_seconds()
    result, _ = probe(f"subprocess.Popen(['sleep', '{seconds}'])", "while True: pass", timeout="2s")
    assert (result.status, result.score) == ("timeout", 0)
    assert eventually(lambda: not running(seconds))


@kinds_claiming("output")
def test_output_beyond_the_limit_is_dropped(probe):
    result, trace = probe(
        "for _ in range(300): os.write(1, b'\\xff' + b'x' * 99_999)", "self.ctx.log(late=1)", "return 1", output="10KB"
    )
    (text,) = [event["text"] for event in trace if event["kind"] == "output"]
    assert result.status == "ok"
    assert len(text) < 10_400
    assert text.startswith("\ufffdxxx")
    assert "dropped" in text[-100:]
    assert "log" not in [event["kind"] for event in trace]


@kinds_claiming("network")
def test_there_is_no_network(probe):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        socket.create_connection(address).close()
        result, _ = probe(
            f"connects = works(lambda: socket.create_connection({address}, 2))",
            "routes = open('/proc/net/route').readlines()[1:]",
            "return connects, routes",
        )
    assert result.answer == [False, []]


@kinds_claiming("files")
def test_the_hosts_files_are_hidden(probe, project):
    paths = [str(project.root / "task.py"), str(project.state), __file__, f"/proc/{os.getpid()}/environ"]
    result, _ = probe(f"return [path for path in {paths} if os.path.exists(path)]")
    assert result.answer == []


@kinds_claiming("user")
def test_the_user_has_no_privileges(probe):
    result, _ = probe(
        "status = dict(line.split(':') for line in open('/proc/self/status'))",
        "return [os.getuid(), works(lambda: os.setuid(0)), int(status['CapEff'], 16), int(status['NoNewPrivs'])]",
    )
    uid, becomes_root, capabilities, no_new_privileges = result.answer
    assert uid != 0
    assert becomes_root is False
    assert capabilities == 0
    assert no_new_privileges == 1


@kinds_claiming("user")
def test_the_supervisor_is_out_of_reach(probe):
    result, _ = probe(
        "for signal in (2, 9, 15, 19): os.kill(1, signal)",
        "return [works(lambda: open(path, 'wb')) for path in ('/proc/1/fd/1', '/proc/1/mem')]",
    )
    assert result.answer == [False, False]


@kinds_claiming("source")
def test_the_source_is_read_only(probe):
    result, _ = probe(
        "here = os.path.dirname(__file__)",
        "writes = [lambda: open(__file__, 'a'), lambda: os.chmod(__file__, 0o777), lambda: os.unlink(__file__)]",
        "writes += [lambda path=path: open(path + '/new', 'w') for path in (here, here + '/../lib', '', '/dev')]",
        "return [works(write) for write in [*writes, lambda: open('scratch', 'w')]]",
    )
    assert result.answer == [False] * 7 + [True]


@kinds_claiming("memory")
@pytest.mark.parametrize(
    "allocation",
    [
        "hoard = bytearray(600 << 20)",
        "import mmap; shared = mmap.mmap(-1, 600 << 20); [shared.write(b'x' * (1 << 20)) for _ in range(600)]",
    ],
    ids=["heap", "shared"],
)
def test_memory_is_limited(probe, allocation):
    result, _ = probe(allocation, "time.sleep(10)", "return 'kept it'", memory="200MB")
    assert (result.status, result.score) == ("error", 0)


@kinds_claiming("processes")
def test_processes_are_limited(probe):
    result, _ = probe(
        "time.sleep(1)",
        "return sum(works(lambda: subprocess.Popen(['sleep', '30'])) for _ in range(100))",
        processes=10,
    )
    # The other episodes have ended by then, so the two places that each of 16 jobs is given are free too.
    assert 10 <= result.answer <= 10 + 2 * 16


@kinds_claiming("disk")
def test_disk_space_is_limited(probe):
    result, _ = probe(
        "def fill(path, size):",
        "    with open(path, 'wb') as file: file.write(bytes(size << 20))",
        "time.sleep(1)",
        "return [works(lambda: fill(path, size)) for path in ('big', '/dev/shm/big') for size in (2, 20)]",
        disk="8MB",
    )
    assert result.answer == [True, False, True, False]
