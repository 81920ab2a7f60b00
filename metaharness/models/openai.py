# DEPRECATED: use metaharness.models.providers.openai
import metaharness.models.providers.endpoint  # noqa: F401
