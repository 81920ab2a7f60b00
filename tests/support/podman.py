"""A Podman API service with a socket, storage and network of its own. It needs root.

Run this file with a command after it, to run that command in the network of such a service, with DOCKER_HOST set.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import docker
from docker.errors import DockerException

SETTINGS = """
[containers]
default_ulimits = {ulimits}

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{folder}/tmp"
helper_binaries_dir = ["{prefix}/lib/podman", "{prefix}/libexec/podman"]

[network]
network_config_dir = "{folder}/networks"
"""
# Podman's bridge exists only while a container uses it, and tests listen on its address before that.
PREPARE_NETWORK_THEN_RUN = 'ip link set lo up && echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind && exec "$@"'
START_SECONDS = 60


class Service(NamedTuple):
    address: str
    pid: int


@contextmanager
def podman_service():
    """Start the service, and yield it. Its bridge, firewall rules and mounts end with its namespaces."""
    program = Path(shutil.which("podman")).resolve()
    with tempfile.TemporaryDirectory(prefix="podman-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        address = f"unix://{folder}/socket"
        command = ["unshare", "--net", "--mount", "sh", "-c", PREPARE_NETWORK_THEN_RUN, "sh", program]
        command += ["--root", folder / "storage", "--runroot", folder / "run", "system", "service", "--time", "0"]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([*command, address], env=_configure(folder, program), stdout=log, stderr=log)
        try:
            _wait_for(process, address, folder / "log")
            yield Service(address, process.pid)
        finally:
            with suppress(DockerException, OSError):
                api = docker.APIClient(address)
                for container in api.containers(all=True):
                    api.remove_container(container, force=True, v=True)
            process.terminate()
            process.wait()


def _configure(folder, program):
    """Write the service's settings, and return its environment."""
    # Podman's own default is above what some machines let even root have.
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    ulimits = ["{0}={1}:{1}".format(name, resource.getrlimit(limit)[1]) for name, limit in limits.items()]
    settings = folder / ".config/containers"
    settings.mkdir(parents=True)
    text = SETTINGS.format(ulimits=json.dumps(ulimits), folder=folder, prefix=program.parents[1])
    (settings / "containers.conf").write_text(text)
    # The tests' image is built on the spot, and has no signature.
    (settings / "policy.json").write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    return {
        "HOME": str(folder),
        "PATH": f"{program.parent}:{os.environ['PATH']}",
        "CONTAINERS_CONF": str(settings / "containers.conf"),
    }


def _wait_for(process, address, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            docker.DockerClient(address).close()
        except DockerException:
            time.sleep(0.1)
        else:
            return
    raise RuntimeError(f"Podman's service did not start: {log.read_text()}")


if __name__ == "__main__":
    with podman_service() as service:
        in_its_network = ["nsenter", f"--net=/proc/{service.pid}/ns/net", *sys.argv[1:]]
        status = subprocess.call(in_its_network, env=os.environ | {"DOCKER_HOST": service.address})
    sys.exit(status)
