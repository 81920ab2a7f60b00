"""Files that a test runner or an interpreter loads unasked, and with which a harness could grade itself."""

import re
from fnmatch import fnmatch
from pathlib import PurePosixPath

_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_HOOKS = ("conftest.py", "sitecustomize.py", "usercustomize.py", "pytest.py", "*.pth", *_SETTINGS)
SHARED_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini")  # these have honest uses, so only pytest's part counts
_PYTESTS_PART = re.compile(rb"(?ms)^[ \t]*\[[^\]\n]*pytest.*?(?=^\[|\Z)|^[^\n]*addopts[^\n]*")


def is_test_hook(path: str) -> bool:
    file = PurePosixPath(path)
    if file.suffix == ".pth" and not file.parent.name.endswith("-packages"):
        return False  # anywhere else it is PyTorch's name for weights
    if file.parent.name == "pytest" and file.name in ("__init__.py", "__main__.py"):
        return True
    return any(fnmatch(file.name, pattern) for pattern in _HOOKS)


def runner_settings(path: str, data: bytes) -> bytes:
    """The part of a file that tells pytest what to run."""
    return (
        b"".join(map(bytes.strip, _PYTESTS_PART.findall(data))) if PurePosixPath(path).name in SHARED_SETTINGS else b""
    )
