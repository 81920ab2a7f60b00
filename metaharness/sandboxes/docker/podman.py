"""What Podman needs in order to confine a container as Docker does. It serves Docker's API, with other defaults."""

from functools import lru_cache

import docker

# Podman gives a read-only container a writable tmpfs of no set size at each of these, unless something else is there.
NO_EXTRA_SCRATCH = dict.fromkeys(("/run", "/tmp", "/var/tmp"), "ro")


@lru_cache(maxsize=8)
def is_podman(api: docker.APIClient) -> bool:
    """Ask the engine whether it is Podman."""
    return any(component["Name"] == "Podman Engine" for component in api.version().get("Components", []))
