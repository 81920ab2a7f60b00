"""Which of a project's files belong to a `command` task's grader."""

import os
import re
import shlex
from collections.abc import Callable, Collection
from itertools import pairwise
from pathlib import Path

from metaharness.core.trees import path_problem, walk

CHECKERS = ("check", "eval", "grade", "score", "test", "verify")
_TELLING = (*CHECKERS, "answer", "expected", "gold")
_SCRIPTS = ("", ".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb")


def named_paths(command: list[str]) -> list[str]:
    """The words of a command that could be paths to read."""
    words = command
    if command[:2] == ["sh", "-c"] and len(command) > 2:
        lexer = shlex.shlex(command[2], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = [word for before, word in pairwise(["", *lexer]) if not before.endswith(">")]
        except ValueError:
            words = command[2].split()
    names = (word.partition("::")[0].removeprefix("./").rstrip("/") for word in words)
    return [name for name in dict.fromkeys(names) if path_problem(name) is None]


def with_helpers(project: Path, names: list[str], foreign: Callable[[str], bool]) -> list[str]:
    """`names`, and the files that those scripts name or import in turn.

    A grader also names what it grades, so a helper must lie in its script's subfolder or have a telling name.
    """
    found = list(names)
    for name in found:  # which grows
        script, folder = project / name, Path(name).parent
        if not script.is_file() or script.suffix not in _SCRIPTS:
            continue
        for word in dict.fromkeys(re.findall(r"\w[\w./-]{0,200}", script.read_text(errors="replace"))):
            for path in (Path(word), folder / word, folder / Path(word).name, folder / f"{word}.py"):
                helper = os.path.normpath(path)
                near = folder != Path() and Path(helper).is_relative_to(folder)
                usable = helper not in found and path_problem(helper) is None and (project / helper).is_file()
                if usable and (near or path.name.lower().startswith(_TELLING)) and not foreign(helper):
                    found.append(helper)
    return found


def neighbours(project: Path, names: list[str], data: Collection[Path], spared: Callable[[str], bool]) -> list[Path]:
    """The rest of a folder such as evals/, which may hold answers that no script names."""
    folders = {Path(name).parent for name in names if Path(name).parent.name.lower().startswith(CHECKERS)}
    files = (path for folder in sorted(folders) for path in walk(project / folder, data.__contains__))
    return [path for path in files if not path.is_symlink() and not spared(path.relative_to(project).as_posix())]
