# DEPRECATED: use metaharness.models.providers.local.weights
from metaharness.models.providers.local.weights import fetch as fetch
