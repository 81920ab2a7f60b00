"""Parse, call, print. Each command imports what it needs, so that --help stays quick."""

import os
import sys

import typer

from metaharness.cli import reading, running
from metaharness.errors import MetaharnessError

app = typer.Typer(
    help="Improve the code around a fixed language model, and prove the gain on held-out episodes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (*running.COMMANDS, *reading.COMMANDS):
    app.command(_command.__name__.rstrip("_"))(_command)


def _fail(message: str, status: int) -> None:
    from metaharness.report.terminal import safe

    print(f"error: {safe(message)}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    try:
        app(prog_name="metaharness")
    except MetaharnessError as error:
        _fail(str(error), error.exit_status)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        _fail(f"{error.filename}: {error.strerror}\nCheck the path and its permissions.", 2)
    except OSError as error:
        _fail(f"{error.filename or os.curdir}: {error.strerror or error}\nRun the same command again to go on.", 1)
