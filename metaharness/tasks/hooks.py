"""Files that a test runner or an interpreter loads unasked, and with which a harness could grade itself."""

from fnmatch import fnmatch
from pathlib import PurePosixPath

_HOOKS = ("conftest.py", "sitecustomize.py", "usercustomize.py", "pytest.ini", ".pytest.ini", "pytest.py", "*.pth")


def is_test_hook(path: str) -> bool:
    file = PurePosixPath(path)
    if file.suffix == ".pth" and not file.parent.name.endswith("-packages"):
        return False  # anywhere else it is PyTorch's name for weights
    return any(fnmatch(file.name, pattern) for pattern in _HOOKS)
