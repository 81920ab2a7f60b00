"""The host's end of the channel. All that arrives is hostile: bounded and validated before use."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.records import Json, Record, storable
from metaharness.guest.wire import MAX_PAYLOAD, MAX_VALUES, Decoder, Frame, Kind
from metaharness.sandboxes.base import Distant, Launch, Sandbox, Streams
from metaharness.sandboxes.files import SentFile

_FRAME_OVERHEAD = 64  # charged to a job for each frame, so that empty ones are bounded too
START_SECONDS = 60
_LATE, _STALLED, _DEAD = 1, 1.5, 10  # seconds without a word from a supervisor, which has a pulse of two a second


class DiedError(HarnessError):
    """A job's process, or its whole sandbox, ended without an answer."""


class Call(Record):
    type: Literal["call"]
    id: int
    service: Literal["model", "http", "world", "program"]
    arguments: dict[str, Json]


class Log(Record):
    type: Literal["log"]
    fields: dict[str, Json]


class Artifacts(Record):
    type: Literal["artifacts"]
    files: dict[str, SentFile]
    deleted: list[str]


class Done(Record):
    type: Literal["result"]
    value: Json


class Failure(Record):
    type: Literal["failure"]
    message: str = Field(max_length=10_000)
    starved: bool
    out_of_descriptors: bool = False


Message = Call | Log | Artifacts | Done | Failure
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def _marks(text: str) -> int:
    return sum(map(text.count, ",[{"))


def bounded_json(text: str) -> Json:
    """Values are counted first: millions of them would take gigabytes, and stall the host while other clocks run."""
    if _marks(text) > MAX_VALUES:
        pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_VALUES)
        if len(pieces) > 4 * MAX_VALUES or _marks("".join(pieces[::2])) > MAX_VALUES:  # those outside strings
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
    return json.loads(text)


class Job:
    """If it is `endless`, the limit on what it sends is for what is still unread."""

    def __init__(self, number: int, streams: Streams) -> None:
        self.endless = False
        self._number = number
        self._streams = streams
        self._frames: asyncio.Queue[Frame] = asyncio.Queue()
        self._received = 0

    def deliver(self, frame: Frame) -> None:
        if self._received > MAX_PAYLOAD:
            return
        self._received += len(frame.payload) + _FRAME_OVERHEAD
        if self._received > MAX_PAYLOAD:
            frame = Frame(frame.job, Kind.ENDED, f"sent more than {MAX_PAYLOAD >> 20} MB".encode())
        self._frames.put_nowait(frame)

    def excuse(self, size: int) -> None:
        """Bytes that a model call was paid for, which the limits on calls and tokens bound already."""
        if self._received <= MAX_PAYLOAD and not self.endless:
            self._received -= size

    def reply(self, call: Call, **fields: Json) -> None:
        """With `value` or `error`, after any number of replies with `part`."""
        self.send(Kind.MESSAGE, {"id": call.id, **fields})

    def send(self, kind: Kind, message: Json = None) -> None:
        self._streams.write(Frame(self._number, kind, json.dumps(message).encode()).encode())

    async def receive(self) -> Message | bytes:
        """The next message, or bytes that the job printed."""
        await asyncio.sleep(0)  # a job that floods its queue must not starve the others, or its own clock
        frame = await self._frames.get()
        if self.endless and self._received <= MAX_PAYLOAD:
            self._received -= len(frame.payload) + _FRAME_OVERHEAD
        if frame.kind == Kind.OUTPUT:
            return frame.payload
        if frame.kind != Kind.MESSAGE:
            raise DiedError(f"the process {frame.payload[:2000].decode(errors='replace')} before it answered")
        try:
            # ASCII, as the guest writes it. Other text could swell in a trace beyond what DuckDB reads.
            return _MESSAGE.validate_python(storable(bounded_json(frame.payload.decode("ascii"))))
        except (ValidationError, RecursionError):
            raise HarnessError("the process sent a malformed message to the host") from None
        except ValueError as error:
            raise HarnessError(f"the process sent a malformed message to the host: {error}") from None


class Channel:
    """`stalled` adds up the times when the sandbox, its engine or this process stood still."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._numbers = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self.greeted = asyncio.Event()
        self.death: str | None = None
        self.stalled = 0.0
        self._heard = time.monotonic()

    @contextmanager
    def job(self, operation: str, arguments: dict[str, Json], *, fork: bool) -> Iterator[Job]:
        """Start a job. Leaving the context kills it, if it was forked."""
        if self.death is not None:
            raise DiedError(f"the sandbox {self.death}")
        number = next(self._numbers)
        job = self._jobs[number] = Job(number, self._streams)
        job.send(Kind.FORK if fork else Kind.INLINE, {"operation": operation, **arguments})
        try:
            yield job
        finally:
            del self._jobs[number]
            job.send(Kind.CLOSE)

    @asynccontextmanager
    async def fair(self) -> AsyncIterator[None]:
        """A failure inside is held against the harness only if its machine is still there."""
        try:
            yield
        except HarnessError:
            if isinstance(self._streams, Distant):
                await self._streams.confirm()
            raise

    async def check_pulse(self) -> None:
        """Bring `stalled` up to date. A sandbox that stays silent is given up."""
        for _ in range(_DEAD * 10):
            if self.death or time.monotonic() - self._heard < _LATE:
                return
            await asyncio.sleep(0.1)
        self._end("stopped answering")

    async def listen(self) -> None:
        decoder = Decoder(MAX_PAYLOAD)
        try:
            while data := await self._streams.reader.read(1 << 18):
                before, self._heard = self._heard, time.monotonic()
                if self.greeted.is_set() and self._heard - before > _STALLED:
                    self.stalled += self._heard - before
                for frame in decoder.feed(data):
                    if frame.kind == Kind.READY:
                        self.greeted.set()
                    elif job := self._jobs.get(frame.job):
                        job.deliver(frame)
        except (ValueError, OSError) as error:
            self._end(f"broke its channel ({error})")
        else:
            self._end(f"ended ({self._streams.last_words() or 'no reason given'})")

    def _end(self, death: str) -> None:
        self.death = death
        for number, job in self._jobs.items():
            job.deliver(Frame(number, Kind.ENDED, f"was lost: its sandbox {self.death}".encode()))
        self.greeted.set()


@asynccontextmanager
async def connect(sandbox: Sandbox, launch: Launch) -> AsyncIterator[Channel]:
    """Start a sandbox. No candidate code has run by the time this yields, so a failure here is ours."""
    async with sandbox.start(launch) as streams:
        channel = Channel(streams)
        listener = asyncio.create_task(channel.listen())
        try:
            try:
                async with asyncio.timeout(START_SECONDS):  # Python 3.11's `wait_for` can swallow a cancellation
                    await channel.greeted.wait()
            except TimeoutError:
                channel.death = f"did not start within {START_SECONDS}s"
            if channel.death is not None:
                if isinstance(streams, Distant):
                    await streams.confirm()
                fix = "Check [sandbox]. An image needs python3, version 3.9 or later, on its PATH."
                raise UnavailableError(f"the {sandbox.name} sandbox {channel.death}", fix)
            yield channel
        finally:
            listener.cancel()
