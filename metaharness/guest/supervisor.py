"""Owns the channel to the host. It runs no candidate code, and stamps each message with its job."""

from __future__ import annotations

import os
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

from . import leftovers
from .pressure import Pressure
from .wire import MAX_PAYLOAD, Decoder, Frame, Kind
from .worker import ORDER, REPORT

_CHUNK = 1 << 18
_PULSE_SECONDS = 0.5


class _ShortageError(Exception):
    """What the sandbox has run out of."""


@dataclass
class _Job:
    number: int
    forked: bool
    link: socket.socket
    output: int
    decoder: Decoder = field(default_factory=lambda: Decoder(MAX_PAYLOAD))
    unsent: bytearray = field(default_factory=bytearray)
    printed: int = 0
    pid: int = 0


def _describe(status: int) -> str:
    if os.WIFSTOPPED(status):
        return f"was stopped by signal {os.WSTOPSIG(status)}"
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    hint = ", most likely at the memory limit" if os.WTERMSIG(status) == signal.SIGKILL else ""
    return f"was killed by signal {os.WTERMSIG(status)}{hint}"


def _kill(pid: int) -> None:
    if pid > 1:
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)


class Supervisor:
    """`episodes` is set where the host runs a lost job again alone, and starts a new sandbox for the later ones."""

    def __init__(
        self, control: socket.socket, worker: int, output_limit: int, pressure: Pressure, *, episodes: bool
    ) -> None:
        self._pressure = pressure
        self._episodes = episodes
        self._control = control
        self._worker = worker
        self._worker_status: int | None = None
        self._output_limit = output_limit
        self._jobs: dict[int, _Job] = {}
        self._orders: deque[tuple[bytes, list[int]]] = deque()
        self._reports = bytearray()
        self._from_host = Decoder()
        self._selector = DefaultSelector()

    def run(self) -> None:
        """Relay until the host goes away or the worker dies, then leave no process behind."""
        self._control.setblocking(False)
        self._selector.register(0, EVENT_READ, self._read_host)
        self._selector.register(self._control, EVENT_READ, self._serve_control)
        try:
            next_round = next_pulse = 0.0
            while self._worker_status is None:
                if time.monotonic() >= next_pulse:
                    next_pulse = time.monotonic() + _PULSE_SECONDS
                    self._tell(Frame(0, Kind.READY, b""))
                for key, _ in self._selector.select(0.02 if time.monotonic() < next_round else 0.2):
                    key.data()
                if time.monotonic() >= next_round:
                    next_round = time.monotonic() + 0.02
                    self._reap()
                    self._pressure.calm()
                    self._check_supplies()
            for job in list(self._jobs.values()):
                self._end(job, _describe(self._worker_status))
        except _ShortageError as shortage:
            with suppress(BrokenPipeError):
                for number in self._jobs:
                    self._tell(
                        Frame(number, Kind.ENDED, f"was stopped, as its sandbox ran out of {shortage},".encode())
                    )
        except (EOFError, BrokenPipeError):
            pass
        finally:
            for job in self._jobs.values():
                _kill(job.pid)
            _kill(self._worker)
            leftovers.end_descendants()

    def _check_supplies(self) -> None:
        """A starved episode may swallow the error and answer badly, so no answer from such a time is passed on."""
        shared = self._episodes and any(job.forked for job in self._jobs.values())
        if shared and (shortage := self._pressure.shortage()):
            raise _ShortageError(shortage)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)  # a stopped worker starts no more jobs
                if pid == 0:
                    return
                if pid == self._worker:
                    self._worker_status = status

    def _tell(self, frame: Frame) -> None:
        rest = memoryview(frame.encode())
        while rest:
            rest = rest[os.write(1, rest) :]

    def _read_host(self) -> None:
        data = os.read(0, _CHUNK)
        if not data:
            raise EOFError
        for frame in self._from_host.feed(data):
            if frame.kind in (Kind.FORK, Kind.INLINE):
                self._start(frame)
            job = self._jobs.get(frame.job)
            if job and frame.kind == Kind.CLOSE:
                self._close(job)
            elif job:
                job.unsent += Frame(0, Kind.MESSAGE, frame.payload).encode()
                self._serve_link(job)

    def _start(self, frame: Frame) -> None:
        ours, theirs = socket.socketpair()
        output, printer = os.pipe()
        ours.setblocking(False)
        os.set_blocking(output, False)
        job = self._jobs[frame.job] = _Job(frame.job, frame.kind == Kind.FORK, ours, output)
        self._selector.register(ours, EVENT_READ, partial(self._serve_link, job))
        self._selector.register(output, EVENT_READ, partial(self._relay_output, job))
        self._orders.append((ORDER.pack(frame.job, job.forked), [theirs.detach(), printer]))
        self._serve_control()

    def _watch(self, source: socket.socket | int, events: int) -> None:
        with suppress(KeyError):
            if not events:
                self._selector.unregister(source)
            elif (key := self._selector.get_key(source)).events != events:
                self._selector.modify(source, events, key.data)

    def _serve_control(self) -> None:
        try:
            with suppress(BlockingIOError):
                while self._orders:
                    order, descriptors = self._orders[0]
                    socket.send_fds(self._control, [order], descriptors)
                    for descriptor in self._orders.popleft()[1]:
                        os.close(descriptor)
            self._watch(self._control, EVENT_READ | (EVENT_WRITE if self._orders else 0))
            data = self._control.recv(_CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._watch(self._control, 0)
            time.sleep(0.01)  # a worker that is exiting gets to report its own status
            _kill(self._worker)
        self._reports += data
        while len(self._reports) >= REPORT.size:
            number, pid, status = REPORT.unpack_from(self._reports)
            del self._reports[: REPORT.size]
            self._note(number, pid, status)

    def _note(self, number: int, pid: int, status: int) -> None:
        job = self._jobs.get(number)
        if status < 0 and job:
            job.pid = pid
        elif status < 0:
            _kill(pid)  # the host closed the job before its child was born
            self._clear(number)
        elif job:
            self._end(job, _describe(status & 0xFFFF) if pid else "could not start at the process limit")

    def _serve_link(self, job: _Job) -> bool:
        """Move what can be moved, both ways. True if anything came from the job."""
        if job.number not in self._jobs:
            return False
        with suppress(OSError):
            if job.unsent:
                del job.unsent[: job.link.send(job.unsent)]
        self._watch(job.link, EVENT_READ | (EVENT_WRITE if job.unsent else 0))
        try:
            data = job.link.recv(_CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._watch(job.link, 0)
            return False
        self._check_supplies()
        self._relay_output(job)  # first, so that the trace keeps the order in which things happened
        try:
            for frame in job.decoder.feed(data):
                self._tell(Frame(job.number, Kind.MESSAGE, frame.payload))
        except ValueError as error:
            self._tell(Frame(job.number, Kind.ENDED, f"was stopped: {error}".encode()))
            self._close(job)
        return True

    def _relay_output(self, job: _Job) -> None:
        if job.number not in self._jobs:
            return
        try:
            data = os.read(job.output, _CHUNK)
        except BlockingIOError:
            return
        if not data:
            self._watch(job.output, 0)
        elif job.printed <= self._output_limit:
            self._tell(Frame(job.number, Kind.OUTPUT, data))
            job.printed += len(data)

    def _end(self, job: _Job, reason: str) -> None:
        for _ in range(MAX_PAYLOAD // _CHUNK):  # bounded: a surviving grandchild may write for ever
            if not self._serve_link(job):
                break
        self._relay_output(job)
        if job.number in self._jobs:
            self._tell(Frame(job.number, Kind.ENDED, reason.encode()))
            self._close(job)

    def _close(self, job: _Job) -> None:
        del self._jobs[job.number]
        self._watch(job.link, 0)
        self._watch(job.output, 0)
        job.link.close()
        os.close(job.output)
        _kill(job.pid)
        if job.forked:
            self._clear(job.number)

    def _clear(self, number: int) -> None:
        leftovers.clear(number, {job.number: job.pid for job in self._jobs.values()})
