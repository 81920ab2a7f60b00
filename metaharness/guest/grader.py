"""The operation of a sandbox that holds a `command` task's grader."""

from __future__ import annotations

import os
import sys
import tempfile
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from . import files
from .program import CapturedOutput, execute


def _shadows(name: str, work: Path, own: files.Sent) -> bool:
    """Whether Python would import this new file in place of a module that the grader may rely on."""
    path = Path(name)
    if path.suffix not in (".py", ".pyc", ".so"):
        return False
    module = path.parent if path.name.startswith("__init__.") else path.with_name(path.name.partition(".")[0])
    # Python looks first in the working folder, and beside the script that it runs.
    if module.name in ("", "test") or module.parent not in {Path(), *(Path(other).parent for other in own)}:
        return False
    spec = PathFinder.find_spec(module.name, [str(work / module.parent), *sys.path[1:]])
    return spec is not None and spec.origin is not None


def grade(
    command: list[str], own: files.Sent, kept: files.Sent, added: files.Sent, given: dict[str, str], keep: int
) -> dict[str, Any]:
    """`own` are the grader's files, `kept` the episode's as the harness left them, and `added` those that it made."""
    work, aside = Path(tempfile.mkdtemp(prefix="work-")), Path(tempfile.mkdtemp(prefix="given-"))
    files.unpack({**kept, **own}, work)
    withheld = [name for name in added if _shadows(name, work, own)]
    files.unpack({name: file for name, file in added.items() if name not in withheld}, work)
    for name, text in given.items():
        (aside / name).write_bytes(text.encode(errors="replace"))
    os.chdir(work)
    variables = {f"METAHARNESS_{name.upper()}_FILE": str(aside / name) for name in given}
    out, err = CapturedOutput(keep), CapturedOutput(keep)
    status = execute(command, out, err, stdin=given["answer"], variables=variables)
    return {"status": status, "stdout": out.text, "stderr": err.text, "withheld": withheld}


OPERATIONS = {"grade": grade}
