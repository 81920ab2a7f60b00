"""The gateway, the budget that it answers to, and the providers behind it."""

from pathlib import Path

from metaharness.config import ModelConfig
from metaharness.events import Listener
from metaharness.models.base import Model
from metaharness.stopping import in_thread


async def open_model(config: ModelConfig, project: Path, emit: Listener) -> Model:
    if config.provider == "anthropic":
        from metaharness.models.anthropic import AnthropicModel

        return AnthropicModel(config)
    if config.provider == "openai":
        from metaharness.models.openai import OpenAIModel

        return OpenAIModel(config)
    if config.provider != "local":
        from metaharness.models.plugged import PluggedModel

        return PluggedModel(config, project, emit)
    from metaharness.models.local import LocalModel

    return await in_thread(lambda: LocalModel(config, project, emit))
