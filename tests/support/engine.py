"""A socket that passes on to the Docker engine, and that a test can cut off as if the engine had died."""

import os
import socket
import tempfile
import threading
from contextlib import suppress
from urllib.parse import quote

from metaharness.sandboxes.docker.images import STANDARD_IMAGE


class Engine:
    """With `standard_image`, the engine seems to have the product's standard image, which cannot be pulled here."""

    def __init__(self, standard_image=STANDARD_IMAGE):
        self._renaming = [f"/images/{quote(name, safe='/:')}/".encode() for name in (STANDARD_IMAGE, standard_image)]
        self._real = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        self._listener = socket.create_server(f"{self._folder.name}/engine", family=socket.AF_UNIX)
        self._open = []
        self.up = True
        self.address = f"unix://{self._folder.name}/engine"
        threading.Thread(target=self._accept, daemon=True).start()

    def die(self):
        self.up = False
        while self._open:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.die()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if not self.up:
                    client.close()
                    continue
                engine = socket.socket(socket.AF_UNIX)
                engine.connect(self._real)
                self._open += [client, engine]
                for ends in ((client, engine), (engine, client)):
                    threading.Thread(target=_pump, args=(*ends, self._renaming), daemon=True).start()


def _pump(source, sink, renaming):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data.replace(*renaming))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
