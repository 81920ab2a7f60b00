"""The `check` command, which tells whether a change to a harness makes it worse.

`versions` finds the two harnesses, `checkout` reads one out of a git commit, and `comparison` runs both and decides.
"""
