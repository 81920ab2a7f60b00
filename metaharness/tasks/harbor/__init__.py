"""`harbor`: folders in the format of Harbor and Terminal-Bench 2, each run in a container of its own."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import docker
from docker.errors import DockerException, ImageNotFound

from metaharness.core.config import SandboxConfig, TaskConfig
from metaharness.core.errors import InfrastructureError
from metaharness.core.events import Activity, Listener, Notice
from metaharness.core.interrupts import in_thread
from metaharness.core.records import Episode, digest
from metaharness.sandboxes import images
from metaharness.sandboxes.base import Sandbox
from metaharness.sandboxes.world import WorldSpec
from metaharness.tasks.base import Case, Task
from metaharness.tasks.folders import episode_folders
from metaharness.tasks.graders.versions import versioned
from metaharness.tasks.harbor.attempt import HarborAttempt, Plan
from metaharness.tasks.harbor.format import Folder, read_folder, variables

_BASE_ARGUMENT = "METAHARNESS_IMAGE"
_AGENT_SECONDS = 900  # Harbor sets no limit where a task states none
_PROCESSES = 4096
_DOWNLOADS = re.compile(
    rb"(?m)^[^#\n]*\b(apt(-get)? +(-\S+ +)*install|pip3? +install|uvx|uv +add|npm +i|curl +.*https:)"
)
_DESCRIPTION = """\
Each episode is a job to do in a Linux container of its own, the world. The input is the instruction. Afterwards \
every process in the world is ended, and tests that the harness never sees score what it left there; its answer is \
not read. What the tests print is in the trace's `grade`."""


class HarborTask(Task):
    has_world = True
    actions = (
        "- `exec(command, timeout=None, stdin='')` runs a line of bash in the world's working folder, in a new shell, "
        "and returns `stdout`, `stderr` and `return_code`, which is null if it timed out."
    )

    def __init__(self, config: TaskConfig, project: Path) -> None:
        self._config = config
        self.scale = config.scale
        self.name = Path(config.data or config.search or "").name
        self.files = list(config.sources(project).values())
        self.grader = versioned("harbor", digest("harbor 1", config.network))
        self.description = f"{config.description}\n\n{_DESCRIPTION} {self.scale.words}".strip()
        self.caveats = (
            "The tests ran in the world that the harness had changed, so it could have swayed them. "
            "The `findings` view lists the replaced interpreters and test hooks that were noticed.",
        )
        if config.network != "none":
            who = "The tests, and any code of the harness's that they ran," if config.network == "tests" else "Worlds"
            self.caveats += (f"{who} could reach the network, which the seal does not cover.",)
        self._folders: dict[str, Folder] = {}
        self._images: dict[str, str] = {}
        self.episodes = []
        for path, name, split in episode_folders(config, project):
            folder = self._folders[name] = read_folder(path)
            self.episodes.append(
                Case(folder.instruction, split=split, name=name, shown=folder.world, kept=folder.tests)
            )

    def stratum(self, episode: Episode) -> str:
        assert isinstance(episode, Case)
        return str(self._folders[episode.name].settings.metadata.get("difficulty", ""))

    async def prepare(self, sandbox: Sandbox, emit: Listener) -> None:
        """Every image is built before anything is spent."""
        self._warn_of_downloads(emit)
        # What a task leaves open is set by [sandbox], but only where the project file says so.
        self.grader = digest(self.grader, sorted(sandbox.config.model_fields_set & {"timeout", "processes"}))
        base = sandbox.identity if sandbox.name == "docker" else None
        try:
            self._client = await in_thread(partial(docker.from_env, max_pool_size=256, timeout=300))
            for name, folder in self._folders.items():
                self._images[name] = await self._in_time(folder, partial(self._image, folder, base, emit))
        except (DockerException, OSError) as error:
            raise InfrastructureError("the Docker engine cannot be reached", "A harbor task needs it.") from error

    async def _in_time(self, folder: Folder, build: Callable[[], str]) -> str:
        limit = folder.settings.environment.build_timeout_sec
        try:
            async with asyncio.timeout(limit):
                return await in_thread(build)
        except TimeoutError:
            fix = "Run the same command again, or raise `build_timeout_sec` in its task.toml."
            raise InfrastructureError(f"its image was not ready after {limit:g}s", fix, where=folder.path) from None

    def _warn_of_downloads(self, emit: Listener) -> None:
        scripts = {folder.path.name: (folder.path / "tests/test.sh").read_bytes() for folder in self._folders.values()}
        needy = [name for name, script in scripts.items() if _DOWNLOADS.search(script)]
        if needy and self._config.network == "none":
            fix = 'They will fail unless [task] has network = "tests".'
            emit(Notice(f"The tests of {len(needy)} tasks seem to download something, and worlds are offline. {fix}"))

    def _image(self, folder: Folder, base: str | None, emit: Listener) -> str:
        """Tagged by its folder's content, so that a world stays as it was when a tag that it came from moves on."""
        follows = base and folder.dockerfile and _BASE_ARGUMENT in folder.dockerfile.read_text(errors="replace")
        version = digest(folder.world, follows and base)
        try:
            return str(self._client.images.get(f"metaharness-world:{version}").id)
        except ImageNotFound:
            emit(Activity(f"building the world of {folder.path.name}"))
        if ready := folder.settings.environment.docker_image:
            try:
                image = images.find_or_pull(self._client, ready, emit, f"Correct `docker_image` in {folder.path}.")
                self._client.api.tag(image, "metaharness-world", version)
                return image
            except InfrastructureError:
                if folder.dockerfile is None:
                    raise
        return images.build(
            self._client,
            str(folder.dockerfile),
            path=str(folder.path / "environment"),
            tag=f"metaharness-world:{version}",
            buildargs={_BASE_ARGUMENT: base} if follows else {},
            timeout=folder.settings.environment.build_timeout_sec + 60,  # of silence; `_in_time` comes first
        )

    def attempt(self, episode: Episode, sandbox: Sandbox) -> HarborAttempt:
        assert isinstance(episode, Case)
        return HarborAttempt(self._client, self._plan(episode.name, sandbox.config))

    def _plan(self, name: str, limits: SandboxConfig) -> Plan:
        folder, network, stated = self._folders[name], self._config.network, limits.model_fields_set
        settings, environment = folder.settings, folder.settings.environment
        online = network == "task" and settings.is_public(settings.agent)
        spec = WorldSpec(
            self._images[name],
            memory=environment.memory_bytes or limits.memory,
            processes=limits.processes if "processes" in stated else _PROCESSES,
            cpus=environment.cpus,
            workdir=environment.workdir,
            variables=variables(environment.env),
            network=online,
        )
        timeout = limits.timeout if "timeout" in stated else settings.agent.timeout_sec or _AGENT_SECONDS
        tests_online = network != "none" and settings.is_public(settings.verifier) and not online
        return Plan(folder, spec, timeout, tests_online, self.scale)
