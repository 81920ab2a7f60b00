"""A real Ray cluster in Linux namespaces of its own.

It has no route out, its nodes do not share the project's files, and ending its first process ends all of it. Ray
contacts outside addresses to find out where it runs, so it must never start on the machine's own network.
"""

import ctypes
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from support.project import Project

HEAD_ADDRESS = "127.0.1.100"
_TOKEN = {"RAY_AUTH_TOKEN": "dummy-token-for-tests"}
# An expression by which a harness finds its node's number. A sandbox hides its machine's name but inherits its
# limits, so an unused limit carries the number.
NODE_NUMBER = f"__import__('resource').getrlimit({resource.RLIMIT_MSGQUEUE})[0] % 10"
_UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
_CLONE_NEWNET = 0x40000000
# Process 1 of the cluster brings loopback up, reaps orphans, and ends when the tests' process does.
_INIT = """
import fcntl, signal, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(flush=True)
sys.stdin.read()
"""


def can_unshare():
    if os.geteuid() != 0:
        return False
    return subprocess.run([*_UNSHARE, "--net", "true"], capture_output=True).returncode == 0


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


class Node:
    """A running node of the cluster."""

    def __init__(self, process, log):
        self.process = process
        self.log = log

    def processes(self, word=""):
        """Return the node's processes whose command lines have the word. The second of all is its process 1."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait(self):
        """Wait until Ray is running on the node."""
        wait_until(lambda: "Ray runtime started" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        """End all of the node's processes at once, as a power cut does, by killing its process 1."""
        self.processes()[1].kill()

    def freeze(self):
        """Make the node go silent without closing any connection, as a cut cable does."""
        for process in self.processes()[1:]:
            with suppress(psutil.Error):
                process.suspend()

    def file(self, path):
        """Return the path by which the test reaches a file as the node sees it."""
        return Path(f"/proc/{self.processes()[1].pid}/root{path}")


class Cluster:
    """Call `head`, then `worker` for each node, and `close` last. The workers cannot see the folder `hidden`."""

    def __init__(self, hidden):
        self._hidden = hidden
        self._started = []
        # The path must be short, because Ray makes sockets in it.
        self._folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")
        # Each node has a different folder mounted at this path.
        self.local_folder = Path(self._folder.name, "own")
        self.local_folder.mkdir()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._unshare = subprocess.Popen([*_UNSHARE, "--net", sys.executable, "-c", _INIT], **pipes)
        assert self._unshare.stdout.readline()
        (self._init,) = psutil.Process(self._unshare.pid).children()
        self.enter = ["nsenter", f"--target={self._init.pid}", "--net", "--pid", "--mount"]

    def close(self):
        self._unshare.communicate()
        for process in self._started:
            process.wait()
        self._folder.cleanup()

    def _start(self, name, script, variables):
        log = Path(self._folder.name, f"{name}.log")
        home = str(self.local_folder)
        environment = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        environment |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0", **variables}
        with log.open("w") as out:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            self._started.append(subprocess.Popen([*self.enter, *script], env=environment | _TOKEN, **streams))
        return Node(self._started[-1], log)

    def _ray(self, address, *options):
        ray = [sys.executable, "-u", Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
        small = ["--object-store-memory=80000000", "--num-gpus=0", "--include-log-monitor=false"]
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        return [*map(str, ray), f"--node-ip-address={address}", *small, *ports, *options]

    def head(self):
        """Start the driver's node. It has no CPUs, so it gets no harnesses."""
        # Without this file the head asks cloud providers' metadata addresses where it is, also with statistics off.
        (self.local_folder / "ray_bootstrap_config.yaml").write_text("{}")
        options = ["--head", "--num-cpus=0", "--include-dashboard=false", "--no-monitor"]
        options.append(f"--temp-dir={self.local_folder}")
        return self._start("head", self._ray(HEAD_ADDRESS, *options), {}).wait()

    def worker(self, number, setup="", **variables):
        """Start the node 127.0.1.<number>. `setup` is a shell line to run on it before Ray starts."""
        ray = self._ray(f"127.0.1.{number}", f"--address={HEAD_ADDRESS}:6379", "--num-cpus=1")
        covered = (self._hidden, self.local_folder, "/dev/shm")
        lines = [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in covered]
        script = "\n".join([*lines, setup, f"{shlex.join(ray)} & wait"])
        marked = ["prlimit", f"--msgqueue={800_000 + number}", "sh", "-ec", script]
        return self._start(f"worker-{number}", [*_UNSHARE, *marked], variables)

    def in_network(self, make):
        """Call `make` in a thread on the cluster's network, and return its result. A server it starts stays there."""

        def enter_and_make():
            with Path(f"/proc/{self._init.pid}/ns/net").open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()


class ProjectOnCluster(Project):
    """A project whose commands run on the cluster's head."""

    forks = None

    def __init__(self, project, cluster, root=None):
        super().__init__(root or project.root)
        self.sections = dict(project.sections)
        self._enter = cluster.enter

    def start(self, *arguments, **variables):
        command = [*self._enter, "env", "-C", self.root, sys.executable, "-m", "metaharness", *map(str, arguments)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=os.environ | _TOKEN | variables, **streams)
