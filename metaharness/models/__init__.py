"""The gateway, the budget that it answers to, and the providers behind it."""

from pathlib import Path

from metaharness.core.config import ModelConfig
from metaharness.core.events import Listener
from metaharness.core.interrupts import in_thread
from metaharness.models.base import Model

BUILT_IN = {
    "anthropic": "metaharness.core.config.model:ModelConfig",
    "openai": "metaharness.core.config.model:ModelConfig",
    "local": "metaharness.core.config.model:ModelConfig",
}
PLUGIN = "metaharness.core.config.model:ModelConfig"


async def open_model(config: ModelConfig, project: Path, emit: Listener) -> Model:
    if config.provider == "anthropic":
        from metaharness.models.anthropic import AnthropicModel

        return AnthropicModel(config)
    if config.provider == "openai":
        from metaharness.models.openai import OpenAIModel

        return OpenAIModel(config)
    if config.provider != "local":
        from metaharness.models.plugin_adapter import PluggedModel

        return PluggedModel(config, project, emit)
    from metaharness.models.local import LocalModel

    return await in_thread(lambda: LocalModel(config, project, emit))
