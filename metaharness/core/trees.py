# DEPRECATED: use metaharness.core.files.trees
from metaharness.core.files.trees import BUNDLE as BUNDLE
from metaharness.core.files.trees import MAX_BYTES as MAX_BYTES
from metaharness.core.files.trees import MAX_FILES as MAX_FILES
from metaharness.core.files.trees import File as File
from metaharness.core.files.trees import Tree as Tree
from metaharness.core.files.trees import fingerprint as fingerprint
from metaharness.core.files.trees import is_always_excluded as is_left_out
from metaharness.core.files.trees import path_problem as path_problem
from metaharness.core.files.trees import program_files as program_files
from metaharness.core.files.trees import read_file as read_file
from metaharness.core.files.trees import read_tree as read_tree
from metaharness.core.files.trees import walk as walk
from metaharness.core.files.trees import write_tree as write_tree
from metaharness.core.files.writing import make_folder as make_folder
from metaharness.core.files.writing import make_readable as open_to_all
from metaharness.core.files.writing import replacing_file as replacing
from metaharness.core.files.writing import staged_folder as staged
from metaharness.core.files.writing import write_all_atomically as write_all
from metaharness.core.files.writing import write_atomically as write_atomically

__all__ = [
    "BUNDLE",
    "MAX_BYTES",
    "MAX_FILES",
    "File",
    "Tree",
    "fingerprint",
    "is_left_out",
    "make_folder",
    "open_to_all",
    "path_problem",
    "program_files",
    "read_file",
    "read_tree",
    "replacing",
    "staged",
    "walk",
    "write_all",
    "write_atomically",
    "write_tree",
]
