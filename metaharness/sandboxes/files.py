"""DEPRECATED: use metaharness.sandboxes.messages."""

from collections.abc import Mapping

from metaharness.core.files.trees import Tree
from metaharness.sandboxes.messages import FOLDER_LIMITS, SentFile, decode_files, encode_files

__all__ = ["LIMITS", "SentFile", "packed", "unpacked"]
LIMITS = FOLDER_LIMITS
packed = encode_files


def unpacked(files: Mapping[str, SentFile]) -> tuple[Tree, str]:
    tree, problem = decode_files(files)
    return tree, problem or ""
