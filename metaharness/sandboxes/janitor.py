"""Removes this process's worlds once it has ended, also if it was killed.

The engine's own auto-removal cannot do that: in Docker 20.10 it now and then removes a container that is restarted.
"""

import atexit
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

_LABEL = "metaharness.run"
_starting = threading.Lock()


def label() -> dict[str, str]:
    """What marks a container for the janitor, which is started with the first."""
    with _starting:
        return {_LABEL: _hire()}


@cache
def _hire() -> str:
    run, nothing = secrets.token_hex(8), subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", __name__, run]
    janitor = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing, start_new_session=True)
    atexit.register(_dismiss, janitor)
    return run


def _dismiss(janitor: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        janitor.communicate(timeout=10)


def _sweep(run: str) -> None:
    import docker
    from docker.errors import APIError

    sys.stdin.read()  # until the process that holds the other end is gone
    api = docker.from_env().api
    for container in api.containers(all=True, filters={"label": f"{_LABEL}={run}"}):
        with suppress(APIError):
            api.remove_container(container["Id"], force=True, v=True)


if __name__ == "__main__":
    _sweep(sys.argv[1])
