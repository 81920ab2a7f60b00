"""Folders as messages. The host never walks a folder that untrusted code made."""

import base64
from collections.abc import Mapping
from pathlib import PurePosixPath

from pydantic import Base64Bytes

from metaharness.core.records import Json, Record
from metaharness.core.trees import MAX_BYTES, MAX_FILES, File, Tree, path_problem

LIMITS = {"max_files": MAX_FILES, "max_bytes": MAX_BYTES}


class SentFile(Record):
    data: Base64Bytes
    executable: bool


def packed(tree: Tree) -> dict[str, Json]:
    return {name: {"data": base64.b64encode(f.data).decode(), "executable": f.executable} for name, f in tree.items()}


def unpacked(files: Mapping[str, SentFile]) -> tuple[Tree, str]:
    """The acceptable files, and what was wrong with the first that is not."""
    if len(files) > MAX_FILES or sum(len(file.data) for file in files.values()) > MAX_BYTES:
        return {}, "the folder is too large"
    tree, problem = {}, ""
    folders = {str(parent) for name in files if not path_problem(name) for parent in PurePosixPath(name).parents}
    for name, file in files.items():
        if fault := path_problem(name) or (name in folders and f"{name!r} is both a file and a folder"):
            problem = problem or fault
        else:
            tree[name] = File(file.data, file.executable)
    return tree, problem
