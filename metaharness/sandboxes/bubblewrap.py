"""Linux namespaces through bubblewrap, around the host's own Python."""

import os
import secrets
import shutil
import site
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from metaharness.core import janitor
from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError
from metaharness.core.resources import PACKAGE
from metaharness.core.trees import write_tree
from metaharness.sandboxes.base import GUARANTEES, PROGRAM, ROOT, WORKSPACE, Launch, Streams, environment
from metaharness.sandboxes.child import spawn
from metaharness.sandboxes.interpreter import host_interpreter

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_FOR_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/pki")


class BubblewrapSandbox:
    name = "bubblewrap"
    width = 1
    enforces: tuple[str, ...] = GUARANTEES

    def __init__(self, config: SandboxConfig, project: Path, private: Collection[Path]) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise InfrastructureError("bubblewrap is not installed", "Install the package bubblewrap.")
        self.config = config
        self._program = program
        self._python = host_interpreter(config.packages, project)
        self._system = _system_mounts([project, *private])
        self.identity = self._python.identity

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Streams]:
        with janitor.scratch() as scratch:
            root = Path(scratch, "root")
            write_tree(launch.files(), root)
            async with spawn(
                self._command(launch, root), {}, Path(scratch), launch.limits(self.config).memory
            ) as child:
                yield child

    def _command(self, launch: Launch, root: Path) -> list[str]:
        config = launch.limits(self.config)
        command = [self._program, "--die-with-parent", "--new-session", "--clearenv", "--as-pid-1"]
        uid = None
        if os.geteuid() == 0:
            # In a user namespace made by root the guest would still be root to the kernel, which exempts
            # root from the process limit. So the guest starts as root and becomes a user of its own.
            uid = 2**30 + secrets.randbelow(2**29)
            command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", *["--unshare-net"] * (not launch.network)]
            command += ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            command += ["--unshare-all", "--unshare-user", "--disable-userns", *["--share-net"] * launch.network]
        command += ["--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
        for folder in ["/tmp", "/dev/shm", *([WORKSPACE] if launch.role == "workspace" else [])]:
            command += ["--perms", "1777", "--size", str(config.disk), "--tmpfs", folder]
        command += [*self._system, "--ro-bind", str(root), ROOT]
        for path in _FOR_NETWORK * launch.network:
            command += ["--dir", str(Path(path).parent), "--ro-bind-try", path, path]
        if launch.archive:
            command += ["--ro-bind", str(launch.archive), f"{WORKSPACE}/archive"]
        variables = environment() | {"PATH": self._python.search_path("/packages")}
        if launch.program:
            command += ["--ro-bind", str(launch.program), PROGRAM]
            variables["METAHARNESS_PROGRAM"] = PROGRAM
        if self._python.packages:
            command += ["--ro-bind", str(self._python.packages), "/packages"]
            variables["PYTHONPATH"] += ":/packages"
        for name, value in variables.items():
            command += ["--setenv", name, value]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]
        rlimits = {"RLIMIT_DATA": self.config.memory, "RLIMIT_NPROC": config.processes}
        return [*command, str(self._python.executable), "-S", *launch.arguments(config, uid=uid, rlimits=rlimits)]


def _system_mounts(private: list[Path]) -> list[str]:
    mounts: list[str] = []
    shared: list[Path] = []
    for path in (*map(Path, _SYSTEM), Path(sys.base_prefix).resolve()):
        if path.is_symlink():  # a merged /usr
            mounts += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists() and not any(path.is_relative_to(folder) for folder in shared):
            for parent in reversed(path.parents[:-1]):  # bubblewrap would make them closed to other users
                mounts += ["--dir", str(parent)]
            mounts += ["--ro-bind", str(path), str(path)]
            shared.append(path)
    # A project in /usr/src, or an installed copy of the bundled data, would come along with the system.
    covered: list[Path] = []
    hidden = [*private, PACKAGE.parent, *map(Path, site.getsitepackages([sys.base_prefix]))]
    for path in sorted({path.resolve() for path in hidden if path.exists()}):
        if any(map(path.is_relative_to, shared)) and not any(map(path.is_relative_to, covered)):
            blank = ["--tmpfs", str(path), "--remount-ro"] if path.is_dir() else ["--ro-bind", os.devnull]
            mounts += [*blank, str(path)]
            covered.append(path)
    return mounts
