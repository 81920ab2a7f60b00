"""Checks that the archive says what happened: by its hashes, by grading again, and by running again."""
