"""DEPRECATED: use metaharness.sandboxes.docker.world."""

from metaharness.sandboxes.docker.world import CommandResult, WorldContainer, WorldSpec, shell

__all__ = ["Ran", "World", "WorldSpec", "shell"]
Ran = CommandResult
World = WorldContainer
