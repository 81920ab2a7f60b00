"""DEPRECATED: use metaharness.sandboxes.docker.container."""

from metaharness.sandboxes.docker.container import Container as Container
