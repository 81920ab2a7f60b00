"""The limit on open files, which a sandbox that is a child process inherits from the host."""

from __future__ import annotations

import errno
import resource
import sys
from contextlib import suppress

AMPLE = 8192
_USUAL = 1024  # the hard limit that ordinary programs can count on


def _limits() -> tuple[int, int]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    unlimited = resource.RLIM_INFINITY
    return sys.maxsize if soft == unlimited else soft, sys.maxsize if hard == unlimited else hard


def raise_limit(wanted: int) -> int:
    """Raises the soft limit to `wanted`, as far as the hard limit allows. Returns the soft limit that then holds."""
    soft, hard = _limits()
    if soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a ceiling of its own below the hard limit
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard), resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            )
    return _limits()[0]


def are_scarce() -> bool:
    """Whether the hard limit is so low that a harness which reaches it is not to blame."""
    return _limits()[1] < _USUAL


def ran_out(error: BaseException) -> bool:
    """Whether the error, or one that it wraps, says that no more files can be opened."""
    cause: BaseException | None = error
    for _ in range(10):
        if isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE):
            return True
        cause = None if cause is None else cause.__cause__ or cause.__context__
    return False
