"""Parse, call, print. Each command imports what it needs, so that --help stays quick."""

import atexit
import errno
import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from metaharness.cli import checking, open_run, querying, reading, running
from metaharness.core.errors import MetaharnessError

_BAD_PATH = (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.EROFS)

app = typer.Typer(
    help="Improve the code around a fixed language model, and prove the gain on held-out episodes.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (*running.COMMANDS, open_run.run, querying.sql, *reading.COMMANDS, *checking.COMMANDS):
    # A query may begin with a -- comment.
    _settings = {"ignore_unknown_options": _command is querying.sql}
    app.command(_command.__name__.rstrip("_"), context_settings=_settings)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"metaharness {version('metaharness')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _fail(message: str, status: int) -> None:
    from metaharness.core.text import safe

    print(f"error: {safe(message)}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    gc.set_threshold(50_000)  # the libraries load a million objects, which need not be gone through again and again
    atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115 - for the life of the process
    if garbled := [word for word in sys.argv[1:] if word != word.encode(errors="replace").decode()]:
        _fail(f"the argument {garbled[0]!r} is not UTF-8 text", 2)
    try:
        try:
            app(prog_name="metaharness")
        finally:
            sys.stdout.flush()
    except MetaharnessError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        from metaharness.report.printing import silence

        silence(sys.stdout)
        problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        if error.errno in _BAD_PATH:
            _fail(f"{problem}\nCheck the path and its permissions.", 2)
        if error.errno == errno.EPIPE:
            sys.exit(1)
        first = "free some space, and " * (error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        _fail(f"{problem}\nFinished work is saved; {first}run the same command again to go on.", 1)
