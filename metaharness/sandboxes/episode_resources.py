"""DEPRECATED: use metaharness.sandboxes.docker.episode_resources."""

from contextlib import ExitStack

from metaharness.sandboxes.docker.episode_resources import CURRENT_EPISODE, EpisodeResources

LENT = CURRENT_EPISODE


class Lent(EpisodeResources):
    @property
    def closing(self) -> ExitStack:
        return self.cleanup

    @property
    def containers(self) -> int:
        return self.container_count
