"""DEPRECATED: use metaharness.tasks.text."""

from metaharness.tasks.text import commonest_labels as commonest_labels
