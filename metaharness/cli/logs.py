"""Sends the log to standard error (`--verbose`) and to a file in the project's archive folder.

Only the command line does this. A program that imports metaharness configures logging for itself.

The log must hold no key and no held-out text. Log calls therefore pass ids and counts, and never an episode's text or
anything that a harness, a grader or a provider said. Three more guards are here: other libraries' loggers are not
included, an exception is written as the name of its type, and keys are redacted.
"""

import copy
import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from metaharness.archive.layout import FOLDER, Layout, project_root
from metaharness.core.errors import MetaharnessError

LOG_FILE = "metaharness.log"
MAX_BYTES = 1024**2  # A full file is renamed to metaharness.log.1, which replaces the one before it.

_MAX_WAITING_RECORDS = 1000
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_MIN_SECRET_LENGTH = 12  # A shorter value may be an ordinary word, such as a local server's placeholder.

_logger = logging.getLogger("metaharness")


@contextmanager
def to_stderr() -> Iterator[None]:
    """Show the whole log on standard error during the block."""
    if any(isinstance(handler, _StderrHandler) for handler in _logger.handlers):  # --verbose was given twice.
        yield
        return
    with _attached(_StderrHandler(logging.DEBUG), Path()):
        yield


@contextmanager
def to_file(root: Path) -> Iterator[None]:
    """Append the log, from the level INFO up, to the log file of the project in `root` during the block."""
    with _attached(_ArchiveHandler(Layout(root / FOLDER)), root):
        yield


@contextmanager
def _attached(handler: logging.Handler, folder: Path) -> Iterator[None]:
    handler.setFormatter(_RedactingFormatter(_secrets(folder)))
    former_level = _logger.level
    former_propagate = _logger.propagate
    _logger.addHandler(handler)
    _logger.setLevel(min(handler.level, _logger.getEffectiveLevel()))
    _logger.propagate = False  # A task file may configure the root logger, and should not get our log.
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(former_level)
        _logger.propagate = former_propagate
        handler.close()


def _secrets(folder: Path) -> list[str]:
    """Return the project's keys and secrets, and the values of all variables that are named like secrets."""
    from metaharness.core.config import FILE_NAME
    from metaharness.core.config.file import load_config
    from metaharness.core.keys import project_keys

    values = [value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    with suppress(MetaharnessError, OSError):  # The command itself reports a missing or invalid project file.
        config = load_config(project_root(folder) / FILE_NAME)
        values += project_keys(config)
        values += [os.environ.get(name, "") for name in config.harness.allow.secrets]
    secrets = {value for value in values if len(value) >= _MIN_SECRET_LENGTH}
    return sorted(secrets, key=len, reverse=True)  # One secret may contain another.


class _RedactingFormatter(logging.Formatter):
    """Writes a record as one line, with no secret, no exception's message and no escape code."""

    def __init__(self, secrets: list[str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        from metaharness.core.text import escape_controls

        record = copy.copy(record)
        record.msg = _without_message(record.msg)
        if isinstance(record.args, tuple):
            record.args = tuple(_without_message(argument) for argument in record.args)
        error = record.exc_info[1] if record.exc_info else None
        record.exc_info = None
        record.exc_text = None
        line = super().format(record)
        if error is not None:
            line += f" ({type(error).__name__})"
        for secret in self._secrets:
            line = line.replace(secret, "[key]")
        return escape_controls(line).replace("\n", "\\n")


def _without_message(value: object) -> object:
    return type(value).__name__ if isinstance(value, BaseException) else value


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, because the live progress display replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            with suppress(OSError):  # Nobody is listening, which is no reason to stop the command.
                print(self.format(record), file=sys.stderr, flush=True)
        except Exception:  # noqa: BLE001 - A faulty log call must not stop the command either.
            self.handleError(record)


class _ArchiveHandler(logging.Handler):
    """Appends to the log file once there is an archive, and keeps the records in memory until then.

    A command that fails before it has made an archive therefore leaves nothing behind. The file lies at the top of the
    archive's folder, which no sandbox is given and no seed includes.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(logging.INFO)
        self._layout = layout
        self._waiting: deque[logging.LogRecord] = deque(maxlen=_MAX_WAITING_RECORDS)
        self._file: logging.Handler | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(record)
        if self._file is None and self._has_archive():
            self._file = self._open_file()
        while self._file and self._waiting:
            self._file.handle(self._waiting.popleft())

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        super().close()

    def _has_archive(self) -> bool:
        try:
            return self._layout.check_format() > 0
        except (MetaharnessError, OSError):  # A damaged archive, or a newer release's, is left as it is.
            return False

    def _open_file(self) -> logging.Handler:
        from logging.handlers import RotatingFileHandler

        class QuietFileHandler(RotatingFileHandler):
            def handleError(self, record: logging.LogRecord) -> None:
                """Drop the line. If the disk is full or read-only, the command reports that itself."""

        path = self._layout.root / LOG_FILE
        handler = QuietFileHandler(path, maxBytes=MAX_BYTES, backupCount=1, encoding="utf-8", delay=True)
        handler.setFormatter(self.formatter)
        return handler
