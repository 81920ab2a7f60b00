"""Turns the operating system's errors into messages that say what to do. `--help` imports this, so it stays light."""

import errno

from metaharness.core.errors import InfrastructureError, MetaharnessError, UserError

_BAD_PATH = (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.EROFS)
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def explain_os_error(error: OSError) -> MetaharnessError:
    """Return the error to show in place of an OSError that no other code expected."""
    problem = error.strerror or str(error)
    where = error.filename or None
    if error.errno in _BAD_PATH:
        return UserError(problem, "Check the path and its permissions.", where=where)
    if error.errno in _NO_SPACE:
        fix = "Finished work is saved; free some space, and run the same command again to go on."
    else:
        fix = "Finished work is saved; run the same command again to go on."
    return InfrastructureError(problem, fix, where=where)
