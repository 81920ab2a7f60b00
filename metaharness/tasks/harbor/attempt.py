"""One run of a Harbor task: a fresh world, the harness's actions on it, and then its tests."""

import asyncio
import io
import json
import math
import tarfile
import time
from dataclasses import dataclass, replace

import docker
from pydantic import Field, ValidationError

from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.records import Json, Record, storable
from metaharness.core.scale import Scale
from metaharness.core.trees import Tree
from metaharness.sandboxes.base import ROOT
from metaharness.sandboxes.images import as_tar
from metaharness.sandboxes.world import Ran, World, WorldSpec, shell
from metaharness.tasks.base import Attempt, Changes, Grade, GradingError, RefusedActionError, TaskUnavailableError
from metaharness.tasks.harbor import tampering
from metaharness.tasks.harbor.format import Folder, variables

_KEPT_OUTPUT = 100_000  # bytes of each stream of one command
_ALL_OUTPUT = 64 * 1024**2
_AT_ONCE = 8
_VERIFIER_SECONDS = 600


class _Exec(Record):
    command: str = Field(max_length=100_000, pattern=r"^[^\x00]*$")
    timeout: float | None = Field(default=None, gt=0)
    stdin: str = ""


@dataclass(frozen=True)
class Plan:
    """`tests_online` gives the tests a network that the harness did not have."""

    folder: Folder
    spec: WorldSpec
    timeout: float
    tests_online: bool
    scale: Scale


def _fresh_folders(*names: str) -> bytes:
    """A tar that makes each an empty folder, whatever is there: the engine first replaces that with a file."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind in [
            ("logs", tarfile.DIRTYPE),
            *((n, k) for n in names for k in (tarfile.REGTYPE, tarfile.DIRTYPE)),
        ]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = kind, 0o777 if name.startswith("logs/") else 0o755
            archive.addfile(entry)
    return buffer.getvalue()


class HarborAttempt(Attempt):
    def __init__(self, client: docker.DockerClient, plan: Plan) -> None:
        self._plan = plan
        self._settings = plan.folder.settings
        self._world = World(client, plan.spec)
        self._lanes = asyncio.Semaphore(_AT_ONCE)
        self._printed = 0
        self.timeout = plan.timeout

    async def open(self) -> None:
        folder = self._plan.folder
        archives: list[tuple[str | None, bytes]] = [
            ("/", _fresh_folders("logs/agent", "logs/artifacts", "logs/verifier"))
        ]
        if folder.dockerfile is None:  # beside a ready image, environment/ holds the working folder's files
            archives.append((None, await asyncio.to_thread(folder.archive, "environment", "")))
        try:
            await self._world.start(*archives)
            self.container = self._world.container
            if not await self._is_healthy():
                raise UnavailableError("the world's healthcheck fails")
            await self._world.hand_over()
        except (UnavailableError, HarnessError) as error:  # no harness has had a hand in it yet
            raise TaskUnavailableError(error.problem) from error

    async def _is_healthy(self) -> bool:
        check = self._settings.environment.healthcheck
        if check is None:
            return True
        grace, failures = time.monotonic() + check.start_period_sec, 0
        while (await self._world.run(shell(check.command), timeout=check.timeout_sec, keep=0)).status != 0:
            starting = time.monotonic() < grace
            failures += not starting
            if failures >= check.retries and not starting:
                return False
            await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
        return True

    async def act(self, name: str, arguments: dict[str, Json]) -> Json:
        if name != "exec":
            raise RefusedActionError(f"the world has no action {name!r}", "Its one action is `exec`.")
        try:
            order = _Exec.model_validate(arguments)
        except ValidationError as error:
            first = error.errors()[0]
            raise RefusedActionError(f"exec(command, timeout, stdin): {first['loc'][0]}: {first['msg']}") from None
        user = self._settings.agent.user
        async with self._lanes:
            ran = await self._world.run(
                shell(order.command), timeout=order.timeout, keep=_KEPT_OUTPUT, user=user, stdin=order.stdin
            )
        result = {"stdout": ran.out.text, "stderr": ran.err.text, "return_code": ran.status}
        self._printed += len(ran.out.head) + len(ran.err.head)
        if self._printed > _ALL_OUTPUT:
            raise HarnessError(f"its commands printed more than {_ALL_OUTPUT >> 20} MB in all")
        return result

    async def host(self, source: Tree, command: list[str], stdin: str, given: dict[str, str], keep: int) -> Ran:
        await self._world.put(as_tar({f"{ROOT[1:]}/source/{name}": file for name, file in source.items()}))
        given = given | {"METAHARNESS_SOURCE": f"{ROOT}/source"}
        user = self._settings.agent.user
        return await self._world.run(command, timeout=None, keep=keep, user=user, stdin=stdin, variables=given)

    async def grade(self, answer: Json, changes: Changes) -> Grade:
        world, folder, verifier = self._world, self._plan.folder, self._settings.verifier
        await world.take_back()
        changed = {path: how for path, how in (await world.changes()).items() if not path.startswith(f"{ROOT}/")}
        script = (folder.path / "tests/test.sh").read_text(errors="replace")
        findings = await tampering.findings(changed, script, world.search_path, world.read)
        await self._is_healthy()  # if the harness broke a service, that is for the tests to say
        await world.put(_fresh_folders("logs/verifier", *(["tests"] if "/tests" in changed else [])))
        await world.put(await asyncio.to_thread(folder.archive, "tests", "tests"))
        if self._plan.tests_online:
            await world.connect()
        limit = verifier.timeout_sec or _VERIFIER_SECONDS
        ran = await world.run(
            shell("/tests/test.sh 2>&1"),
            timeout=limit,
            keep=_KEPT_OUTPUT,
            user=verifier.user,
            variables=variables(verifier.env),
        )
        details = {"output": ran.out.text + ran.err.text, "exit_status": ran.status}
        worst = Grade(self._plan.scale.failure, details=details, findings=findings)
        try:
            if ran.status is None:
                raise ValueError(f"timed out after {limit:g}s")
            rewards = await self._rewards()
        except ValueError as error:
            raise GradingError(f"the tests {error}", worst) from None
        return replace(worst, score=rewards.pop("reward"), metrics=rewards)

    async def _rewards(self) -> dict[str, float]:
        """As in Harbor, reward.json comes before reward.txt."""
        data = await self._world.read("/logs/verifier/reward.json")
        text = await self._world.read("/logs/verifier/reward.txt") if data is None else None
        if data is None and text is None:
            raise ValueError("wrote neither reward.json nor reward.txt in /logs/verifier")
        try:
            stated = storable(json.loads(data)) if data is not None else float(text or b"")
            stated = stated if isinstance(stated, dict) else {"reward": stated}
            rewards = {name: value * 1.0 for name, value in stated.items()}
            if not all(map(math.isfinite, rewards.values())):
                raise ValueError
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise ValueError("wrote a reward that is not made of finite numbers") from None
        if len(rewards) == 1:
            rewards["reward"] = next(iter(rewards.values()))
        if "reward" not in rewards:
            raise ValueError('wrote several rewards, and none is called "reward"')
        if outside := self._plan.scale.outside(rewards["reward"]):
            raise ValueError(f"gave {outside}. Set score_range = [lowest, highest] under [task].")
        return rewards

    async def close(self) -> None:
        await self._world.remove()
