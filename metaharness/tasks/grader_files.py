"""DEPRECATED: use metaharness.tasks.command.grader_files."""

from metaharness.tasks.command.grader_files import neighbours as neighbours
from metaharness.tasks.command.grader_files import paths_in_command as paths_in_command
from metaharness.tasks.command.grader_files import with_helpers as with_helpers

named_paths = paths_in_command
