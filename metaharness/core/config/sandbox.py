"""The keys under [sandbox] that every kind of sandbox takes."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from metaharness.core import registry
from metaharness.core.config.section import Count, KindSection, Options, Seconds, Size, _is_plugin, one_of


class SandboxConfig(KindSection):
    seam: ClassVar[registry.Seam] = "sandbox"

    kind: Annotated[str, one_of("sandbox")] = "auto"
    image: str | None = None
    dockerfile: str | None = None
    packages: list[str] = []
    isolation: Literal["fork", "fresh"] = "fork"
    timeout: Seconds = 60.0
    setup_timeout: Seconds = 600.0
    memory: Size = Field(default=2 * 1024**3, ge=64 * 1024**2)
    disk: Size = Field(default=256 * 1024**2, ge=1024**2)
    processes: int = Field(default=256, ge=4)
    output: Size = Field(default=1024**2, ge=1024, le=16 * 1024**2)
    calls: Count = 200
    tokens: Count = 2_000_000
    options: Options = {}

    @model_validator(mode="after")
    def _one_image(self) -> Self:
        if _is_plugin("sandbox", self.kind, self.options) and self.packages:
            raise ValueError("`packages` cannot be installed in a plug-in's sandbox; see its own `options`")
        if self.image and self.dockerfile:
            raise ValueError("give `image` or `dockerfile`, but not both")
        if (self.image or self.dockerfile) and self.kind not in ("auto", "docker"):
            raise ValueError('`image` and `dockerfile` need kind = "docker"')
        if any(package.startswith("-") for package in self.packages):
            raise ValueError('`packages` takes requirements such as "numpy>=2", not pip options')
        return self
