"""The Docker image that a project asks for: found, pulled or built."""

import io
import json
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.errors import APIError, BuildError, ImageNotFound

from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError, UserError
from metaharness.core.events import Activity, Listener
from metaharness.core.interrupts import within
from metaharness.core.records import digest
from metaharness.core.trees import File, Tree
from metaharness.sandboxes.interpreter import SETUP_SECONDS, local_wheel, packages_key, stalled

STANDARD_IMAGE = "python:3.12-slim"
_NAME_ANOTHER = "Set `image` under [sandbox] to an image that this engine has."


def as_tar(tree: Tree) -> bytes:
    """Owned by root and readable by all, so that the sandbox's user can read but never write."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for folder in sorted({str(parent) for name in tree for parent in PurePosixPath(name).parents[:-1]}):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        for name, file in tree.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(file.data), 0o755 if file.executable else 0o644
            archive.addfile(entry, io.BytesIO(file.data))
    return buffer.getvalue()


def resolve_image(client: docker.DockerClient, config: SandboxConfig, project: Path, emit: Listener) -> str:
    """The image's id, which unlike a tag cannot change during a search."""
    if config.dockerfile:
        emit(Activity(f"building {config.dockerfile}"))
        base = _from_dockerfile(client, (project / config.dockerfile).resolve(), project)
    else:
        base = find_or_pull(client, config.image or STANDARD_IMAGE, emit, _NAME_ANOTHER)
    if not config.packages:
        return base
    tag = f"metaharness-packages:{digest(base, packages_key(config.packages, project))}"
    try:
        return str(client.images.get(tag).id)
    except ImageNotFound:
        emit(Activity("installing the harness's packages"))
        context = io.BytesIO(as_tar(_packages_context(base, config.packages, project)))
        return build(client, "`packages` under [sandbox]", fileobj=context, custom_context=True, tag=tag)


def find_or_pull(client: docker.DockerClient, name: str, emit: Listener, fix: str) -> str:
    try:
        try:
            return str(client.images.get(name).id)
        except ImageNotFound:
            emit(Activity(f"pulling {name}"))
            return str(within(SETUP_SECONDS, lambda: client.images.pull(name)).id)
    except TimeoutError:
        raise stalled(f"the pull of {name}") from None
    except APIError as error:
        raise InfrastructureError(
            f"the image {name} is not here and cannot be pulled ({error.explanation})", fix
        ) from error


def _from_dockerfile(client: docker.DockerClient, dockerfile: Path, project: Path) -> str:
    if not dockerfile.is_file():
        raise UserError("no such file", "Correct `dockerfile` under [sandbox].", where=dockerfile)
    tag = f"metaharness-project:{digest(str(dockerfile))}"
    if project.resolve().is_relative_to(dockerfile.parent):
        # With the project as its context, `COPY . .` would put the held-out data in the image.
        context = io.BytesIO(as_tar({"Dockerfile": File(dockerfile.read_bytes())}))
        subject = f"{dockerfile} (to COPY files, move it with them into a folder of its own)"
        return build(client, subject, fileobj=context, custom_context=True, tag=tag)
    return build(client, str(dockerfile), path=str(dockerfile.parent), dockerfile=dockerfile.name, tag=tag)


def _packages_context(base: str, packages: list[str], project: Path) -> Tree:
    wheels = {package: wheel for package in packages if (wheel := local_wheel(package, project))}
    context = {f"wheels/{wheel.name}": File(wheel.read_bytes()) for wheel in wheels.values()}
    wanted = [f"/wheels/{wheels[package].name}" if package in wheels else package for package in packages]
    lines = [f"FROM {base}", "USER 0", "ENV PIP_BREAK_SYSTEM_PACKAGES=1"]
    if wheels:
        lines.append("COPY wheels /wheels")
    install = ["python3", "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", *wanted]
    return context | {"Dockerfile": File("\n".join([*lines, f"RUN {json.dumps(install)}"]).encode())}


def build(client: docker.DockerClient, subject: str, **options: Any) -> str:
    try:
        image, _ = within(SETUP_SECONDS, lambda: client.images.build(rm=True, forcerm=True, **options))
        return str(image.id)
    except TimeoutError:
        raise stalled("the build of the image") from None
    except BuildError as error:
        log = "".join(line.get("stream", "") for line in error.build_log)[-1000:]
        raise UserError(f"the image does not build: {error.msg}\n{log.strip()}", f"Correct {subject}.") from None
    except APIError as error:
        raise UserError(f"the image does not build: {error.explanation}", f"Correct {subject}.") from None
