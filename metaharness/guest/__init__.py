"""The code that runs inside a sandbox: Python 3.9 or later, and the standard library only."""
