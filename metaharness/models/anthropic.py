# DEPRECATED: use metaharness.models.providers.anthropic
import anthropic  # noqa: F401
