"""The host's own Python, with the harness's packages, for the sandboxes that have no image."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from metaharness.core import janitor
from metaharness.core.errors import InfrastructureError, UserError
from metaharness.core.interrupts import within
from metaharness.core.records import digest
from metaharness.core.resources import cache_folder

SETUP_SECONDS = 2 * 3600  # for an installation, or the pull or the build of an image


def stalled(step: str) -> InfrastructureError:
    problem = f"{step} did not finish within {SETUP_SECONDS // 3600} hours"
    return InfrastructureError(problem, "Check the network, and run the same command again.")


def local_wheel(package: str, project: Path) -> Path | None:
    """The file that an entry of `packages` names, if it names one."""
    if not package.endswith(".whl") or "://" in package:
        return None
    if not (project / package).is_file():
        raise UserError("no such wheel", "Correct `packages` under [sandbox].", where=project / package)
    return (project / package).resolve()


def packages_key(packages: list[str], project: Path) -> str:
    wheels = [wheel for package in packages if (wheel := local_wheel(package, project))]
    return digest(sorted(packages), [hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in wheels])


@dataclass(frozen=True)
class Interpreter:
    """The base installation, not the virtual environment: a harness sees only the packages listed for it."""

    executable: Path
    packages: Path | None

    @property
    def identity(self) -> str:
        found = importlib.metadata.distributions(path=[str(self.packages)]) if self.packages else []
        versions = sorted(f"{package.name}=={package.version}" for package in found)
        return " ".join([f"Python {sys.version_info.major}.{sys.version_info.minor}", *versions])

    def search_path(self, packages_at: str) -> str:
        scripts = f"{packages_at}/bin:" if self.packages else ""
        return f"{scripts}{self.executable.parent}:/usr/local/bin:/usr/bin:/bin"


def host_interpreter(packages: list[str], project: Path) -> Interpreter:
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    if not packages:
        return Interpreter(executable, None)
    folder = cache_folder("packages") / digest(str(executable), packages_key(packages, project), "scripts")
    if not folder.is_dir():
        with folder.with_suffix(".lock").open("w") as lock:
            try:
                within(SETUP_SECONDS, lambda: fcntl.flock(lock, fcntl.LOCK_EX))
            except TimeoutError:
                raise stalled("another project's installation of the same packages") from None
            if not folder.is_dir():
                _install([str(local_wheel(package, project) or package) for package in packages], folder, executable)
    return Interpreter(executable, folder)


def _installers() -> list[list[str]]:
    """uv is many times quicker, but reads none of pip's settings. It is not tried where those name an index."""
    pip, uv = [sys.executable, "-m", "pip"], shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    options = ["--python", sys.executable, "--compile-bytecode", "--link-mode", "copy"]
    quick = [[uv, "pip", "install", *options]] if uv else []
    if not importlib.util.find_spec("pip"):
        return quick
    settings = _run([*pip, "config", "list"]).stdout if uv else ""
    return [*([] if re.search(r"index|constraint", settings) else quick), [*pip, "install"]]


def _run(command: list[str]) -> "subprocess.CompletedProcess[str]":
    """Runs an installer, which can neither wait at a prompt nor outlive this process."""
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, umask=0o022
        ) as process,
        janitor.watching(process.pid),
    ):
        try:
            printed, errors = process.communicate(timeout=SETUP_SECONDS)
        except subprocess.TimeoutExpired:
            janitor.kill_family(process.pid)
            raise stalled("the installation of the harness's packages") from None
    return subprocess.CompletedProcess(command, process.returncode, printed, errors)


def _install(requirements: list[str], folder: Path, executable: Path) -> None:
    if not (installers := _installers()):
        raise UserError("`packages` under [sandbox] needs pip or uv", "Run: python -m ensurepip")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for number, installer in enumerate(installers):
            target = Path(scratch, str(number))
            command = [*installer, "--quiet", "--target", os.fspath(target), *requirements]
            done = _run(command)
            if done.returncode == 0:
                break
        else:
            problem = f"the harness's packages cannot be installed:\n{done.stderr.strip()[-1000:]}"
            raise UserError(problem, "Correct `packages` under [sandbox].")
        for script in target.glob("bin/*"):  # they name our virtual environment, which a sandbox does not have
            if script.is_file() and (text := script.read_bytes()).startswith(b"#!"):
                script.write_bytes(text.replace(os.fsencode(sys.executable), os.fsencode(executable), 1))
        target.rename(folder)
