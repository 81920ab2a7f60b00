"""The Python API: what the commands do, for a program or a notebook."""
