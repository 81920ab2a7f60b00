"""The keys under [proposer] that every kind of proposer takes."""

from typing import Annotated, ClassVar, Self

from pydantic import (
    Field,
    SerializeAsAny,
    model_validator,
)

from metaharness.core import registry
from metaharness.core.config.model import ModelConfig
from metaharness.core.config.section import Count, KindSection, Options, Seconds, _is_plugin, one_of
from metaharness.core.records import Evidence


class ProposerConfig(KindSection):
    seam: ClassVar[registry.Seam] = "proposer"

    kind: Annotated[str, one_of("proposer")] = "tuner"
    command: list[str] = []
    files: list[str] = []
    evidence: Evidence = "traces"
    guidance: str = ""
    proposals: int = Field(default=3, ge=1)
    parallel: int = Field(default=1, ge=1, le=64)
    turns: int = Field(default=60, ge=2)
    context: Count = Field(default=100_000, ge=12_000)
    timeout: Seconds = 1800.0
    model: SerializeAsAny[ModelConfig] | None = None
    options: Options = {}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _is_plugin("proposer", self.kind, self.options)
        if self.kind == "command" and not self.command:
            raise ValueError('a command proposer needs command = ["program", "argument", ...]')
        if self.kind != "command" and (self.command or self.files):
            raise ValueError('`command` and `files` need kind = "command"')
        if self.kind == "agent" and self.model is None:
            raise ValueError("an agent proposer needs a [proposer.model] section with `provider` and `name`")
        provider = {"claude-code": "anthropic", "codex": "openai"}.get(self.kind)
        if provider and (self.model is None or self.model.provider != provider):
            raise ValueError(f'{self.kind} needs a [proposer.model] section with provider = "{provider}" and `name`')
        if self.kind == "agent" and self.model and self.model.provider == "local":
            raise ValueError('the local provider has no tool calls; serve the model and use provider = "openai"')
        return self
