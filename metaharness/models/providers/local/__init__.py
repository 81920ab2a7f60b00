"""The `local` provider: a small chat model on this machine's CPUs, through CTranslate2."""

from pathlib import Path
from typing import ClassVar, Self

from metaharness.core.config import Price
from metaharness.core.events import Listener
from metaharness.core.interrupts import in_thread
from metaharness.models.base import Model, ProviderKind


class LocalProvider(ProviderKind):
    """The settings and capabilities of provider = "local". `name` is a model on huggingface.co, or a folder."""

    runs_locally: ClassVar[bool] = True
    greedy_by_default: ClassVar[bool] = True
    default_price: ClassVar[Price | None] = Price(input=0, output=0)

    def for_export(self, project: Path) -> Self:
        folder = project / self.name
        if not folder.is_dir():
            return self
        return self.model_copy(update={"name": str(folder.resolve())})

    async def open(self, project: Path, emit: Listener) -> Model:
        from metaharness.models.providers.local.model import LocalModel

        return await in_thread(lambda: LocalModel(self.name, project, emit))
