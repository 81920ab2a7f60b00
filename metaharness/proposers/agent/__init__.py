"""The `agent` proposer: our own coding agent. Its loop runs on the host, and its tools run in a sandbox."""

from functools import partial
from typing import ClassVar, Self

from pydantic import model_validator

from metaharness.proposers.base import ProposerContext, ProposerFactory, ProposerKind


class AgentKind(ProposerKind):
    """The settings and capabilities of kind = "agent"."""

    needs_model: ClassVar[bool] = True
    can_be_hurried: ClassVar[bool] = True
    is_confined: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_tool_calls(self) -> Self:
        if self.model and not self.model.has_tool_calls:
            raise ValueError(
                f"the agent needs tool calls, and the {self.model.provider} provider has none; "
                'serve the model and use provider = "openai"'
            )
        return self

    def open(self, context: ProposerContext) -> ProposerFactory:
        from metaharness.proposers.agent.loop import run_agent
        from metaharness.proposers.session import SandboxedProposer

        return partial(SandboxedProposer, self, context, work=run_agent)
