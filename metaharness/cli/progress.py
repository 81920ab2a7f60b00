"""Progress for the command line, which also owns its process's signals."""

from contextlib import ExitStack
from typing import Self

from metaharness.core.interrupts import promptly
from metaharness.project.progress import Display


class Progress(Display):
    def __init__(self) -> None:
        super().__init__("Interrupted. Finished work is saved; run the same command again to go on.")
        self._signals = ExitStack()

    def __enter__(self) -> Self:
        self._signals.enter_context(promptly(self.farewell))
        return super().__enter__()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._signals.close()
        super().__exit__(kind, *rest)
