"""DEPRECATED: use metaharness.sandboxes.docker.images."""

from metaharness.sandboxes.docker.images import STANDARD_IMAGE, as_tar, build, find_or_pull

__all__ = ["STANDARD_IMAGE", "as_tar", "build", "find_or_pull"]
