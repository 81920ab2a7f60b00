"""Runs the command line as `python -m metaharness`."""

from metaharness.cli import main

main()
