"""The "auto" kind, which picks the best sandbox that works on this machine."""

import logging
from typing import ClassVar

from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError
from metaharness.core.events import Notice
from metaharness.sandboxes import open_sandbox
from metaharness.sandboxes.base import OpenContext, Sandbox
from metaharness.sandboxes.docker import ImageKeys

logger = logging.getLogger(__name__)

_IMAGE_KIND = "docker"
_ISOLATING_KINDS = (_IMAGE_KIND, "bubblewrap")  # The best comes first.
_FALLBACK_KIND = "process"


class AutoKind(ImageKeys):
    """Uses Docker, or else bubblewrap, or else plain processes. Naming an image always selects Docker."""

    installs_packages: ClassVar[bool] = True
    is_automatic: ClassVar[bool] = True

    async def open(self, context: OpenContext) -> Sandbox:
        if self.has_custom_image:
            return await self._open_as(_IMAGE_KIND, context)
        # The fallback is not kept to: a project moves to a real sandbox as soon as one works.
        if context.previous in _ISOLATING_KINDS:
            return await self._reopen(context.previous, context)
        return await self._open_best(context)

    async def _reopen(self, name: str, context: OpenContext) -> Sandbox:
        """Keep to the earlier choice, because another sandbox would start a new study and set the scores aside."""
        try:
            return await self._open_as(name, context)
        except InfrastructureError as error:
            problem = f"this project's scores are from {name}, and {error.problem}"
            fix = "Run the same command again when it is back. Or set another `kind` under [sandbox], for a new study."
            raise InfrastructureError(problem, fix) from None

    async def _open_best(self, context: OpenContext) -> Sandbox:
        problems: list[str] = []
        for name in _ISOLATING_KINDS:
            try:
                sandbox = await self._open_as(name, context)
            except InfrastructureError as error:
                logger.info("The %s sandbox does not work here", name)
                problems.append(error.problem)
                continue
            if problems:
                context.emit(Notice(f"Using {name}, because {problems[0]}."))
            return sandbox

        context.emit(Notice(f"Harnesses will run as plain processes, with no isolation: {'; '.join(problems)}."))
        sandbox = await self._open_as(_FALLBACK_KIND, context)
        sandbox.is_fallback = True
        return sandbox

    async def _open_as(self, name: str, context: OpenContext) -> Sandbox:
        # Only the stated keys are passed on, because some defaults give way to a task's own limits.
        stated = self.model_dump(exclude_unset=True)
        if not self.has_custom_image:
            stated = {key: value for key, value in stated.items() if key in SandboxConfig.model_fields}
        config = SandboxConfig.model_validate(stated | {"kind": name})
        return await open_sandbox(config, context.project, context.private, context.emit)
