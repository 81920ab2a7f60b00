"""The limit on open files. The host uses this too, because a guest that is its child process inherits its limit."""

from __future__ import annotations

import errno
import resource
import sys
from collections.abc import Collection
from contextlib import suppress

AMPLE = 8192  # A soft limit that no ordinary harness reaches.
_USUAL_HARD_LIMIT = 1024  # Ordinary programs can count on this many.
_MAX_WRAPPED_ERRORS = 10


def raise_limit(wanted: int) -> int:
    """Raise the soft limit to `wanted`, as far as the hard limit allows. Return the soft limit that then holds."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if _as_number(soft) < wanted:
        with suppress(ValueError, OSError):  # macOS has a ceiling of its own below the hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, _as_number(hard)), hard))
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _as_number(soft)


def are_scarce() -> bool:
    """Say whether the hard limit is so low that a harness which reaches it is not to blame."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _as_number(hard) < _USUAL_HARD_LIMIT


def ran_out(error: BaseException) -> bool:
    """Say whether the error, or one that it wraps, means that no more files can be opened."""
    return has_errno(error, (errno.EMFILE, errno.ENFILE))


def has_errno(error: BaseException, numbers: Collection[int]) -> bool:
    """Say whether the error is an OSError with one of these numbers, or wraps one, as libraries' errors do."""
    for _ in range(_MAX_WRAPPED_ERRORS):
        if isinstance(error, OSError) and error.errno in numbers:
            return True
        wrapped = error.__cause__ or error.__context__
        if wrapped is None:
            break
        error = wrapped
    return False


def _as_number(limit: int) -> int:
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
