"""Runs jobs, in a forked child or inline. Once it has loaded a harness, nothing it says is trusted."""

from __future__ import annotations

import errno
import gc
import os
import select
import socket
import struct
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from . import descriptors, leftovers, link

ORDER = struct.Struct(">I?")  # job, whether to fork
REPORT = struct.Struct(">Iii")  # job, process id (0: no fork was possible), wait status (-1: just started)
# As Python, a shell and SQLite say it. A command's last words are in its error.
_SHORTAGES = ("can't start new thread", "No space left on device", "Cannot fork", "fork: ", "disk is full")
_GUEST = str(Path(__file__).parent)


def serve(control: socket.socket, role: str) -> None:
    operations = import_module(f".{role}", __package__).OPERATIONS
    children: dict[int, int] = {}
    while True:
        ordered = select.select([control], [], [], 0.05 if children else None)[0]
        _report_exits(control, children)
        if not ordered:
            continue
        order, ends, _, _ = socket.recv_fds(control, ORDER.size, 2)
        if not order:
            return
        job, fork = ORDER.unpack(order)
        if not fork:
            _perform(operations, *ends)
            _stop_printing()
            gc.freeze()  # or a collection in a fork would copy every page of the built harness
            continue
        try:
            pid = os.fork()
        except OSError:
            control.sendall(REPORT.pack(job, 0, 0))
        else:
            if pid == 0:
                try:
                    control.close()
                    os.setsid()
                    leftovers.mark(job)
                    _perform(operations, *ends)
                finally:
                    os._exit(0)
            children[pid] = job
            control.sendall(REPORT.pack(job, pid, -1))
        for descriptor in ends:
            os.close(descriptor)


def _report_exits(control: socket.socket, children: dict[int, int]) -> None:
    with suppress(ChildProcessError):
        while children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid in children:
                control.sendall(REPORT.pack(children.pop(pid), pid, status))


def _perform(operations: dict[str, Any], channel: int, printer: int) -> None:
    os.dup2(printer, 1)
    os.dup2(printer, 2)
    os.close(printer)
    os.set_inheritable(channel, False)
    with link.connect(socket.socket(fileno=channel)) as host:
        try:
            order = host.receive()
            value = operations[order.pop("operation")](**order)
            host.send({"type": "result", "value": value})
        except BaseException as error:  # noqa: BLE001 - sys.exit() in a harness is a fault like any other
            causes = {"starved": _starved(error), "out_of_descriptors": descriptors.ran_out(error)}
            with suppress(OSError):
                host.send({"type": "failure", "message": _explain(error), **causes})


def _stop_printing() -> None:
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    os.dup2(nothing, 2)
    os.close(nothing)


def _starved(error: BaseException) -> bool:
    """Whether a resource ran out, which may be a neighbouring job's doing."""
    cause: BaseException | None = error
    for _ in range(10):  # libraries wrap the error in their own
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EAGAIN, errno.ENOMEM):
            return True
        cause = None if cause is None else cause.__cause__ or cause.__context__
    said = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    return isinstance(error, link.StarvedError) or any(words in said for words in _SHORTAGES)


def _explain(error: BaseException) -> str:
    if isinstance(error, link.RefusedError):
        return str(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_GUEST, "<frozen")) and "/importlib/" not in frame.filename
    ]
    lines = traceback.format_list(frames[-12:]) + traceback.format_exception_only(type(error), error)
    text = "".join(lines).replace(os.environ["METAHARNESS_SOURCE"] + "/", "")
    text = text.replace(f"{__package__}.link.", "").rstrip()
    return text if len(text) <= 8000 else f"{text[:4000]} ... {text[-4000:]}"
