# DEPRECATED: use runner.HarnessRunner
from typing import Any

from metaharness.core.files.trees import Tree
from metaharness.core.records import Role
from metaharness.evaluation.runner import HarnessRunner


class Runners(HarnessRunner):
    def __init__(self, bench: Any, source: Tree, role: Role) -> None:
        super().__init__(bench.data, bench.runtime, bench.archive, source, role)
