"""DEPRECATED: use metaharness.tasks.graders.process."""
