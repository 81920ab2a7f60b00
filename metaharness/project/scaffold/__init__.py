"""Makes new projects.

`init` starts from a data file or a bundled example. `create` starts from a DataFrame, and uses `grader_source` to write
a Python function out as a task file.
"""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from typing_extensions import deprecated


@deprecated("use metaharness.Project.init", category=None)
def from_example(folder: Path, name: str, baselines: Sequence[str] = ()) -> None:
    from metaharness.project.scaffold import init

    init.init(folder, init.TableOptions(), name, baselines, skill=False, emit=print)


@deprecated("use metaharness.Project.init", category=None)
def from_data(folder: Path, data: Path, input: Any, target: Any, sheet: Any, emit: Any) -> Any:
    from metaharness.project.scaffold import init

    made = init.init(folder, init.TableOptions(data, input, target, sheet), None, (), skill=False, emit=emit)
    return SimpleNamespace(task=made, sizes=made.sizes)
