"""Ctrl-C and SIGTERM: work is cancelled in good order and, if that takes too long, ended as a kill would end it."""

import asyncio
import contextvars
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")
_GRACE_SECONDS = 5
_HEEDING_SECONDS = 0.1  # a signal that reaches another thread does not end a wait
_cancellers: list[Callable[[], object]] = []


def run_to_end(work: Coroutine[None, None, T]) -> T:
    if _has_a_loop():
        return _beside_a_loop(work)

    async def main() -> T:
        task = asyncio.current_task()
        assert task is not None
        _cancellers.append(cancel := partial(task.get_loop().call_soon_threadsafe, task.cancel))
        try:
            return await work
        finally:
            _cancellers.remove(cancel)

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _has_a_loop() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


def _beside_a_loop(work: Coroutine[None, None, T]) -> T:
    """A notebook's thread has a loop already. Ours gets another thread, and an interrupt of the wait cancels it.

    A second interrupt does not wait for the work to wind down.
    """
    stop: Future[None] = Future()
    ended: Future[T] = Future()

    async def main() -> T:
        task = asyncio.ensure_future(work)
        asyncio.wrap_future(stop).add_done_callback(lambda _: task.cancel())
        return await task

    def run() -> None:
        try:
            ended.set_result(asyncio.run(main()))
        except BaseException as error:  # noqa: BLE001 - handed to the caller
            ended.set_exception(error)

    def until_ended() -> None:
        while not ended.done():
            wait([ended], _HEEDING_SECONDS)

    try:
        # The context tells a notebook which cell the output belongs to.
        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        until_ended()
    except BaseException:
        stop.set_result(None)
        until_ended()
        raise
    return ended.result()


@contextmanager
def promptly(farewell: Callable[[], None]) -> Iterator[None]:
    """For the command line, which owns its process. A second signal does not wait for the first."""

    def leave() -> None:
        try:
            farewell()
        finally:
            os._exit(130)

    def stop(*_: object) -> None:
        timer = threading.Timer(0 if timers else _GRACE_SECONDS, leave)
        timer.daemon = True
        timers.append(timer)
        timer.start()
        if not _cancellers:
            raise KeyboardInterrupt
        _cancellers[-1]()

    timers: list[threading.Timer] = []
    heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """A thread of its own, which holds up no exit: these calls can last minutes, and asyncio's pool is small."""
    return asyncio.wrap_future(_started(work))


def within(seconds: float, work: Callable[[], T]) -> T:
    """Limits a blocking call that takes no timeout. Raises TimeoutError, and abandons the call to its thread."""
    return _started(work).result(seconds)


async def uninterrupted(future: "asyncio.Future[T]") -> T:
    """Waits for the future, and only then passes on a cancellation. The future must have a time limit of its own."""
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is None:
        return future.result()
    if not future.cancelled():
        future.exception()  # marks an error as seen, so that asyncio does not print it
    raise cancellation


def _started(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 - handed to the caller
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
