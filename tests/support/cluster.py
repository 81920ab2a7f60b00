"""A real Ray cluster in namespaces of its own: no route out, no shared files, and one process whose end ends it all.

Ray asks outside addresses about itself, so it must never start on the machine's own network.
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

HEAD = "127.0.1.100"
_TOKEN = {"RAY_AUTH_TOKEN": "dummy-token-for-tests"}
# A sandbox hides its machine's name but inherits its limits, so an unused limit carries the node's number.
NODE = f"__import__('resource').getrlimit({resource.RLIMIT_MSGQUEUE})[0] % 10"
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
    return os.geteuid() == 0 and subprocess.run([*_UNSHARE, "--net", "true"], capture_output=True).returncode == 0


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found


class Node:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def processes(self, word=""):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (word in " ".join(process.cmdline()))
        return found

    def wait(self):
        until(lambda: "Ray runtime started" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        """The end of a namespace's process 1 ends all in it at once, as a power cut does."""
        self.processes()[1].kill()

    def freeze(self):
        """As a cut cable does, this closes no connection."""
        for process in self.processes()[1:]:
            with suppress(psutil.Error):
                process.suspend()

    def file(self, path):
        return Path(f"/proc/{self.processes()[1].pid}/root{path}")


class Cluster:
    """`hidden` is a folder that the workers do not have."""

    def __init__(self, hidden):
        self._hidden, self._started = hidden, []
        self._folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")  # short, for the sockets in it
        self.own = Path(self._folder.name, "own")  # each node has another folder here
        self.own.mkdir()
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
        own = str(self.own)
        environment = {"PATH": os.environ["PATH"], "HOME": own, "TMPDIR": own, "RAY_USAGE_STATS_ENABLED": "0"}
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
        """The driver's node. It has no CPUs, so it gets no harnesses."""
        # Without this file the head asks cloud providers' metadata addresses where it is, also with statistics off.
        (self.own / "ray_bootstrap_config.yaml").write_text("{}")
        options = ["--head", "--num-cpus=0", "--include-dashboard=false", "--no-monitor", f"--temp-dir={self.own}"]
        return self._start("head", self._ray(HEAD, *options), {}).wait()

    def worker(self, number, first="", **variables):
        """`first` is a shell line to run on the node before Ray starts."""
        ray = self._ray(f"127.0.1.{number}", f"--address={HEAD}:6379", "--num-cpus=1")
        lines = [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in (self._hidden, self.own, "/dev/shm")]
        script = "\n".join([*lines, first, f"{shlex.join(ray)} & wait"])
        marked = ["prlimit", f"--msgqueue={800_000 + number}", "sh", "-ec", script]
        return self._start(f"worker-{number}", [*_UNSHARE, *marked], variables)

    def inside(self, make):
        """What `make` returns in a thread on the cluster's network. A server that it starts stays there."""

        def there():
            with Path(f"/proc/{self._init.pid}/ns/net").open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(there).result()


class Driven(Project):
    """A project whose commands run on the cluster's head."""

    forks = None

    def __init__(self, project, cluster, root=None):
        super().__init__(root or project.root)
        self.sections, self._enter = dict(project.sections), cluster.enter

    def start(self, *arguments, **variables):
        command = [*self._enter, "env", "-C", self.root, sys.executable, "-m", "metaharness", *map(str, arguments)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=os.environ | _TOKEN | variables, **streams)
