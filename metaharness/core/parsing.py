# DEPRECATED: use metaharness.core.harness.parsing
from metaharness.core.harness.parsing import choose_files_to_parse as affordable
from metaharness.core.harness.parsing import parse_python as parse_python
from metaharness.core.harness.parsing import parse_toml as parse_toml
from metaharness.core.text import LONG_COMBINING_RUN as MARKS

__all__ = ["MARKS", "affordable", "parse_python", "parse_toml"]
