"""The Ray executor: harnesses' sandboxes start on a cluster's workers, and only their channels come back."""

import importlib.util
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from metaharness.core.errors import UserError
from metaharness.core.events import Activity, Listener
from metaharness.sandboxes.base import Sandbox

if TYPE_CHECKING:
    from metaharness.sandboxes.cluster.sandbox import ClusterSandbox

# Ray reads these as it loads.
_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # which takes SIGTERM for a crash
    # Or it tries a cluster that is gone 20 times, for 40 seconds each.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
}


async def on_cluster(local: Sandbox, project: Path, private: Collection[Path], emit: Listener) -> "ClusterSandbox":
    """`local`, on every worker that can start the very same."""
    if not importlib.util.find_spec("ray"):
        raise UserError('executor = "ray" needs Ray', "Install metaharness with its extra: metaharness[ray]")
    os.environ.update(_DEFAULTS | dict(os.environ))
    # Under `uv run`, Ray would upload the working directory to every node, and the held-out data with it.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    from metaharness.sandboxes.cluster.recipe import Recipe
    from metaharness.sandboxes.cluster.roster import Roster
    from metaharness.sandboxes.cluster.sandbox import ClusterSandbox

    emit(Activity("joining the Ray cluster"))
    roster = Roster(Recipe.of(local, project, private), emit)
    await roster.open()
    return ClusterSandbox(local, roster)
