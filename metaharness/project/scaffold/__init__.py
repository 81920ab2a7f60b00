"""Makes new projects.

`init` starts from a data file or a bundled example. `create` starts from a DataFrame, and uses `grader_source` to write
a Python function out as a task file. `models` fills in the model and the proposer that `init` was given, and `toml`
writes settings.
"""
