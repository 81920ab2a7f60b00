"""A Harbor task's folder, as Harbor 0.26 reads it. What we cannot honour is refused by name."""

import hashlib
import io
import os
import re
import tarfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from metaharness.core import amounts
from metaharness.core.config import plain_message
from metaharness.core.errors import UserError
from metaharness.core.globs import Ignored
from metaharness.core.records import Json, digest
from metaharness.core.trees import walk
from metaharness.tasks.folders import read_text

_CANARY = re.compile(r"\A([ \t]*(<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*([ \t]*\n)*", re.IGNORECASE)
_FROM_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_IGNORE_FILE = ".harborignore"
_Positive = Annotated[float, Field(gt=0)]
_User = Annotated[str, BeforeValidator(str)]
_Network = Literal["no-network", "public", "allowlist"]


class _Part(BaseModel):
    """As in Harbor, a key that is not known is passed over."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class Healthcheck(_Part):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Environment(_Part):
    docker_image: str | None = None
    build_timeout_sec: _Positive = 600
    cpus: _Positive | None = None
    memory_mb: _Positive | None = None
    memory: Annotated[int, BeforeValidator(amounts.size)] | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    network_mode: _Network | None = None
    allow_internet: bool | None = None

    @property
    def memory_bytes(self) -> int | None:
        return round(self.memory_mb * 1024**2) if self.memory_mb else self.memory


class Phase(_Part):
    timeout_sec: _Positive | None = None
    user: _User = ""
    env: dict[str, str] = {}
    network_mode: _Network | None = None


class Settings(_Part):
    metadata: dict[str, Json] = {}
    environment: Environment = Environment()
    agent: Phase = Phase()
    verifier: Phase = Phase()

    def is_public(self, phase: Phase) -> bool:
        fallback = "no-network" if self.environment.allow_internet is False else "public"
        return (phase.network_mode or self.environment.network_mode or fallback) == "public"


@dataclass(frozen=True)
class Folder:
    """`world` and `tests` hash all that the harness meets, and all that grades it."""

    path: Path
    instruction: str
    settings: Settings
    world: str
    tests: str

    @property
    def dockerfile(self) -> Path | None:
        return path if (path := self.path / "environment/Dockerfile").is_file() else None

    def archive(self, part: Literal["environment", "tests"], under: str) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path in _files(self.path, part):
                name = path.relative_to(self.path / part)
                entry = archive.gettarinfo(path.resolve(), str(under / name))
                entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
                entry.mode = 0o755 if entry.mode & 0o100 or name == Path("test.sh") else 0o644
                entry.type, entry.size = tarfile.REGTYPE, path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(entry, file)
        return buffer.getvalue()


def _files(folder: Path, part: str) -> Iterator[Path]:
    if not (folder / part).is_dir():
        return
    ignored = Ignored(_IGNORE_FILE, folder / part)

    def skip(path: Path) -> bool:
        return path.name == "__pycache__" or (part == "tests" and (path.name == _IGNORE_FILE or ignored(path)))

    for path in walk(folder / part, skip):
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            yield path
        elif part == "tests":
            raise UserError("is a link to a folder or out of its task", "Put a plain copy in its place.", where=path)


def _hashed(folder: Path, part: str) -> str:
    hashes = []
    for path in _files(folder, part):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        hashes.append([os.fsdecode(path.relative_to(folder)), bool(path.stat().st_mode & 0o100), content])
    return digest(hashes)


def _unsupported(folder: Path, raw: dict[str, Json], settings: Settings) -> Iterator[str]:
    environment, verifier = settings.environment.model_extra or {}, settings.verifier.model_extra or {}
    yield from (f"environment/{path.name}" for path in sorted(folder.glob("environment/*compose.y*ml")))
    if raw.get("steps"):
        yield "[[steps]]"
    if str(environment.get("os", "linux")).lower() != "linux":
        yield f'os = "{environment["os"]}"'
    yield from (f"environment.{key}" for key in ("gpus", "tpu", "mcp_servers", "skills_dir") if environment.get(key))
    yield from (f"verifier.{key}" for key in ("environment", "collect") if verifier.get(key))
    if verifier.get("environment_mode", "shared") != "shared":
        yield "verifier.environment_mode"
    for part in (settings.environment, settings.agent, settings.verifier):
        if part.network_mode == "allowlist":
            yield 'network_mode = "allowlist"'
        needed = (found for value in part.env.values() if (found := _FROM_HOST.fullmatch(value)))
        yield from (f"a variable of this machine ({found[0]})" for found in needed if found[2] is None)


def variables(stated: dict[str, str]) -> dict[str, str]:
    """`${NAME:-default}` always takes its default: nothing of the host's environment enters a world."""
    return {name: found[2] if (found := _FROM_HOST.fullmatch(value)) else value for name, value in stated.items()}


def read_folder(path: Path) -> Folder:
    leave_out = f'add exclude = ["{path.name}"] under [task]'
    if not (path / "task.toml").is_file():
        raise UserError("has no task.toml", f"If it is no task, {leave_out}.", where=path)
    try:
        raw = tomllib.loads(read_text(path / "task.toml"))
        settings = Settings.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"`{'.'.join(map(str, first['loc'][:2]))}`: {plain_message(first['msg'])}"
        raise UserError(problem, f"Correct it, or {leave_out}.", where=path / "task.toml") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"is not valid TOML: {error}", "Correct it.", where=path / "task.toml") from None
    if features := list(dict.fromkeys(_unsupported(path, raw, settings))):
        problem = f"uses {' and '.join(features)}, which metaharness does not support"
        raise UserError(problem, f"To go on without this task, {leave_out}.", where=path)
    built = [] if settings.environment.docker_image else ["environment/Dockerfile"]
    if lacking := [name for name in ("instruction.md", "tests/test.sh", *built) if not (path / name).is_file()]:
        raise UserError(f"has no {lacking[0]}", f"Add it, or {leave_out}.", where=path)
    if b"\r\n" in (path / "tests/test.sh").read_bytes()[:200]:
        raise UserError("has Windows line ends, which no shell runs", "Save it with LF.", where=path / "tests/test.sh")
    instruction = _CANARY.sub("", read_text(path / "instruction.md"))
    if not instruction.strip():
        raise UserError("is empty", f"Write the job there, or {leave_out}.", where=path / "instruction.md")
    stated = settings.model_dump(mode="json", include={"environment", "agent", "verifier"}, exclude_defaults=True)
    return Folder(
        path,
        instruction,
        settings,
        world=digest(_hashed(path, "environment"), settings.environment.docker_image),
        tests=digest(_hashed(path, "tests"), stated),
    )
