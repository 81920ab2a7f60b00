# DEPRECATED: use metaharness.core.harness.seeds
from metaharness.core.files.trees import changed_paths as differences
from metaharness.core.harness.seeds import SKILL_FOLDERS as SKILL_FOLDERS
from metaharness.core.harness.seeds import Seed as Seed
from metaharness.core.harness.seeds import SeedFolder as SeedFolder
from metaharness.core.harness.seeds import SeedFolders as SeedFolders
from metaharness.core.harness.seeds import edit_scope_violation as out_of_bounds
from metaharness.core.harness.seeds import record_output as keep_out
from metaharness.core.harness.seeds import recorded_outputs as kept_out
from metaharness.core.harness.seeds import sync_linked_copies as relinked
from metaharness.core.text import show_names as some

__all__ = [
    "SKILL_FOLDERS",
    "Seed",
    "SeedFolder",
    "SeedFolders",
    "differences",
    "keep_out",
    "kept_out",
    "out_of_bounds",
    "relinked",
    "some",
]
