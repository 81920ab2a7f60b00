"""The parts that several kinds of task are built from: shared keys, rows, folders and test hooks."""
