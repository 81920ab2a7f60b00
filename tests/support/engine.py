"""Helpers for the Docker engine, and a proxy to it that a test can cut off as if the engine had died."""

import os
import socket
import tempfile
import threading
from contextlib import suppress
from urllib.parse import quote

import docker

from metaharness.core import janitor
from metaharness.sandboxes.docker.images import STANDARD_IMAGE


def host_address(kind):
    """Return the address at which a sandbox of this kind finds this machine, if it is given a network."""
    if kind != "docker":
        return "127.0.0.1"
    bridge = docker.from_env().networks.get("bridge").attrs["IPAM"]["Config"][0]
    return bridge.get("Gateway") or bridge["Subnet"].rpartition(".")[0] + ".1"


def own_containers():
    """Return the containers that this process has made and not removed."""
    labels = [f"{name}={value}" for name, value in janitor.label().items()]
    return docker.from_env().api.containers(all=True, filters={"label": labels})


class Engine:
    """A proxy to the engine. Set DOCKER_HOST to its `address`, call `die`, and set `up` to bring it back.

    The product's standard image cannot be pulled here. The proxy answers for that image with `standard_image`.
    """

    def __init__(self, standard_image=STANDARD_IMAGE):
        self._asked_path = _image_path(STANDARD_IMAGE)
        self._real_path = _image_path(standard_image)
        self._real_socket = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
        self._folder = tempfile.TemporaryDirectory()  # A socket's path must be short, so this is not in tmp_path.
        self._listener = socket.create_server(f"{self._folder.name}/engine", family=socket.AF_UNIX)
        self._connections = []
        self.up = True
        self.address = f"unix://{self._folder.name}/engine"
        threading.Thread(target=self._accept, daemon=True).start()

    def die(self):
        """Cut every connection, and refuse new ones."""
        self.up = False
        while self._connections:
            with suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.die()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if not self.up:
                    client.close()
                    continue
                engine = socket.socket(socket.AF_UNIX)
                engine.connect(self._real_socket)
                self._connections += [client, engine]
                threading.Thread(target=self._forward, args=(client, engine), daemon=True).start()
                threading.Thread(target=self._forward, args=(engine, client), daemon=True).start()

    def _forward(self, source, destination):
        with suppress(OSError):
            while data := source.recv(64 * 1024):
                destination.sendall(data.replace(self._asked_path, self._real_path))
        with suppress(OSError):
            destination.shutdown(socket.SHUT_WR)


def _image_path(name):
    return f"/images/{quote(name, safe='/:')}/".encode()
