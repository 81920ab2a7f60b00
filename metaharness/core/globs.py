# DEPRECATED: use metaharness.core.files.globs
from metaharness.core.files.globs import Globs as Globs
from metaharness.core.files.globs import IgnoreFiles as Ignored
from metaharness.core.files.globs import ignored_by_git as ignored_by_git
from metaharness.core.files.globs import repository_of as repository_of

__all__ = ["Globs", "Ignored", "ignored_by_git", "repository_of"]
