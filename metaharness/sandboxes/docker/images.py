"""Finds, pulls and copies Docker images, and works out the image of the sandbox."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import docker
from docker.errors import APIError, ImageNotFound

from metaharness.core.errors import InfrastructureError, UserError
from metaharness.core.events import Activity, Listener
from metaharness.core.files.trees import File, Tree
from metaharness.core.interrupts import call_with_timeout
from metaharness.core.records import digest
from metaharness.sandboxes.docker import DockerKind
from metaharness.sandboxes.docker.builds import Build, build_image
from metaharness.sandboxes.shared.packages import SETUP_SECONDS, local_wheel, packages_cache_key, setup_timeout_error

logger = logging.getLogger(__name__)

STANDARD_IMAGE = "python:3.12-slim"
_TRANSFER_SECONDS = 3600
_TRANSFER_CHUNK_BYTES = 16 * 1024**2


def resolve_image(client: docker.DockerClient, config: DockerKind, project: Path, emit: Listener) -> str:
    """Return the id of the image that the settings describe. Unlike a tag, an id cannot change during a search."""
    if config.dockerfile:
        emit(Activity(f"building {config.dockerfile}"))
        base = _build_dockerfile(client, (project / config.dockerfile).resolve(), project)
    else:
        fix = "Set `image` under [sandbox] to an image that this engine has."
        base = find_or_pull(client, config.image or STANDARD_IMAGE, emit, fix)
    if not config.packages:
        return base

    tag = f"metaharness-packages:{digest(base, packages_cache_key(config.packages, project))}"
    try:
        return str(client.images.get(tag).id)
    except ImageNotFound:
        emit(Activity("installing the harness's packages"))
        context = _packages_context(base, config.packages, project)
        return build_image(client, Build("`packages` under [sandbox]", context, tag))


def find_or_pull(client: docker.DockerClient, name: str, emit: Listener, fix: str) -> str:
    """Return the id of the named image. `fix` is what to tell the user if it cannot be pulled."""
    try:
        try:
            image = client.images.get(name)
        except ImageNotFound:
            emit(Activity(f"pulling {name}"))
            logger.info("Pulling the image %s", name)
            image = call_with_timeout(SETUP_SECONDS, lambda: client.images.pull(name))
    except TimeoutError:
        raise setup_timeout_error(f"the pull of {name}") from None
    except APIError as error:
        problem = f"the image {name} is not on this machine and cannot be pulled ({error.explanation})"
        raise InfrastructureError(problem, fix) from error
    return str(image.id)


def _build_dockerfile(client: docker.DockerClient, dockerfile: Path, project: Path) -> str:
    if not dockerfile.is_file():
        raise UserError("no such file", "Correct `dockerfile` under [sandbox].", where=dockerfile)
    tag = f"metaharness-project:{digest(str(dockerfile))}"
    if project.resolve().is_relative_to(dockerfile.parent):
        # With the project as the build context, `COPY . .` would put the held-out data in the image.
        subject = f"{dockerfile} (to COPY files, move it with them into a folder of its own)"
        return build_image(client, Build(subject, {"Dockerfile": File(dockerfile.read_bytes())}, tag))
    return build_image(client, Build(str(dockerfile), dockerfile.parent, tag, dockerfile.name))


def _packages_context(base: str, packages: list[str], project: Path) -> Tree:
    """Return the build context of an image that adds the packages to `base`."""
    wheels: Tree = {}
    requirements = []
    for package in packages:
        if wheel := local_wheel(package, project):
            wheels[f"wheels/{wheel.name}"] = File(wheel.read_bytes())
            requirements.append(f"/wheels/{wheel.name}")
        else:
            requirements.append(package)

    install = ["python3", "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", *requirements]
    lines = [f"FROM {base}", "USER 0", "ENV PIP_BREAK_SYSTEM_PACKAGES=1"]
    if wheels:
        lines.append("COPY wheels /wheels")
    lines.append(f"RUN {json.dumps(install)}")
    return wheels | {"Dockerfile": File("\n".join(lines).encode())}


def has_image(image: str) -> bool:
    """Say whether this machine's engine has the image."""
    try:
        docker.from_env().images.get(image)
    except ImageNotFound:
        return False
    return True


def export_image(image: str) -> Iterator[bytes]:
    """Return the image as the chunks of a tar file, for `import_image` on another machine."""
    chunks: Iterator[bytes] = docker.from_env(timeout=_TRANSFER_SECONDS).api.get_image(image, _TRANSFER_CHUNK_BYTES)
    return chunks


def import_image(file: IO[bytes]) -> None:
    """Load a tar file from `export_image` into this machine's engine."""
    docker.from_env(timeout=_TRANSFER_SECONDS).images.load(file)
