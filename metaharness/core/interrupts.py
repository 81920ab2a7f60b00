"""Runs async and blocking work so that Ctrl-C and SIGTERM stop it promptly.

An interrupt cancels the work, which then cleans up. If that takes too long, the process exits as if it were killed.
"""

import asyncio
import contextvars
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 5
_POLL_SECONDS = 0.1  # A signal that reaches another thread does not end a wait, so waits are kept short.
_INTERRUPTED_EXIT_STATUS = 130

# One function for each `run_to_end` in progress, which cancels its work. A signal calls the last.
_cancel_callbacks: list[Callable[[], object]] = []


def run_to_end(work: Coroutine[None, None, T]) -> T:
    """Run a coroutine from blocking code and return its result. Raises KeyboardInterrupt if it is interrupted."""
    if _is_loop_running():
        return _run_in_another_thread(work)

    async def main() -> T:
        task = asyncio.current_task()
        assert task is not None
        cancel = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        _cancel_callbacks.append(cancel)
        try:
            return await work
        finally:
            _cancel_callbacks.remove(cancel)

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _is_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _run_in_another_thread(work: Coroutine[None, None, T]) -> T:
    """Run a coroutine on a new loop and thread, for a caller such as a notebook whose thread has a loop already.

    An interrupt cancels the work and waits for it to clean up. A second interrupt does not wait.
    """
    stop: Future[None] = Future()
    outcome: Future[T] = Future()

    async def main() -> T:
        task = asyncio.ensure_future(work)
        asyncio.wrap_future(stop).add_done_callback(lambda _: task.cancel())
        return await task

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(main()))
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            outcome.set_exception(error)

    def wait_for_outcome() -> None:
        while not outcome.done():
            wait([outcome], _POLL_SECONDS)

    try:
        # The context tells a notebook which cell the output belongs to.
        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        wait_for_outcome()
    except BaseException:
        stop.set_result(None)
        wait_for_outcome()
        raise
    return outcome.result()


@contextmanager
def exit_on_interrupt(before_exit: Callable[[], None]) -> Iterator[None]:
    """Handle Ctrl-C and SIGTERM inside the block. This is for the command line, which owns its process.

    The first signal cancels the running work. If the process is still there five seconds later, or a second signal
    arrives, `before_exit` is called and the process exits at once.
    """
    was_interrupted = False

    def exit_now() -> None:
        try:
            before_exit()
        finally:
            os._exit(_INTERRUPTED_EXIT_STATUS)

    def on_signal(*_: object) -> None:
        nonlocal was_interrupted
        timer = threading.Timer(0 if was_interrupted else _GRACE_SECONDS, exit_now)
        was_interrupted = True
        timer.daemon = True
        timer.start()
        if not _cancel_callbacks:
            raise KeyboardInterrupt
        _cancel_callbacks[-1]()

    previous_handlers = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Run a blocking call in a thread of its own, which does not delay the process's exit.

    These calls can last for minutes, and asyncio's own pool of threads is small.
    """
    return asyncio.wrap_future(_start_thread(work))


def call_with_timeout(seconds: float, work: Callable[[], T]) -> T:
    """Limit a blocking call that takes no timeout. Raises TimeoutError, and leaves the call running in its thread."""
    return _start_thread(work).result(seconds)


async def uninterrupted(future: "asyncio.Future[T]") -> T:
    """Wait for the future, and only then pass on a cancellation. The future must have a time limit of its own."""
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is None:
        return future.result()
    if not future.cancelled():
        future.exception()  # This marks an error as seen, so that asyncio does not print it.
    raise cancellation


def _start_thread(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
