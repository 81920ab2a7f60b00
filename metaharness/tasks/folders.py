"""DEPRECATED: use metaharness.core.files.decoding."""

from metaharness.core.files.decoding import read_text as read_text
