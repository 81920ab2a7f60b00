"""Whatever bytes a sandbox sends, a job gets either its own messages or a HarnessError."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaharness.core.errors import HarnessError
from metaharness.core.files.trees import path_problem, read_tree, write_tree
from metaharness.core.records import storable
from metaharness.guest.wire import MAX_PAYLOAD, MAX_VALUES, Decoder, Frame, Kind
from metaharness.sandboxes.channel import Channel, JobDiedError
from metaharness.sandboxes.messages import Done, SentFile, decode_files

pytestmark = pytest.mark.unit


def chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


class ScriptedStreams:
    """The streams of a sandbox that sends some bytes and ends."""

    def __init__(self):
        self.reader = asyncio.StreamReader()

    def write(self, data):
        pass

    def exit_message(self):
        return ""

    async def send_and_end(self, data, chunk_size):
        for chunk in chunks(data, chunk_size):
            self.reader.feed_data(chunk)
            await asyncio.sleep(0)
        self.reader.feed_eof()


def received_by_jobs(data, chunk_size=1 << 20):
    """Return what jobs 1 and 2 receive when a sandbox sends `data`. Each list ends with the job's error."""

    async def receive_all(job):
        received = []
        try:
            while True:
                received.append(await job.receive())
        except HarnessError as error:
            return [*received, error]

    async def main():
        streams = ScriptedStreams()
        channel = Channel(streams)
        with channel.job("run", {}, fork=True) as first, channel.job("run", {}, fork=True) as second:
            sending = streams.send_and_end(data, chunk_size)
            work = asyncio.gather(receive_all(first), receive_all(second), channel.listen(), sending)
            results = await asyncio.wait_for(work, 60)
            return results[:2]

    return asyncio.run(main())


def first_received(data):
    first_job, _ = received_by_jobs(data)
    return first_job[0]


def result_frame(job, value):
    return Frame(job, Kind.MESSAGE, json.dumps({"type": "result", "value": value}).encode()).encode()


VALID_MESSAGES = [
    {"type": "call", "id": 1, "service": "model", "arguments": {}},
    {"type": "log", "fields": {}},
    {"type": "artifacts", "files": {"a": {"data": "AA==", "executable": False}}, "deleted": []},
    {"type": "result", "value": None},
    {"type": "failure", "message": "", "starved": False},
]
texts = st.text(st.sampled_from('a"\\,[{\0\x1b\x85\ud800\udc00\U0001f600'), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@st.composite
def altered_messages(draw):
    """A valid message with one field replaced or added."""
    message = draw(st.sampled_from(VALID_MESSAGES))
    key = draw(st.sampled_from([*message, "job"]))
    value = draw(values)
    if key == "files":
        value = {"a": {"data": value, "executable": False}}
    return json.dumps(message | {key: value}).encode()


awkward_payloads = st.sampled_from([b"[" * 5000, b"1" * 5000, b"1e999", b"\xff\xfe1\0"])
payloads = altered_messages() | st.binary(max_size=20) | awkward_payloads
frames = st.builds(Frame, st.sampled_from([0, 1, 1, 1, 3]), st.just(Kind.MESSAGE) | st.integers(0, 255), payloads)
cut_frames = st.builds(lambda frame, length: frame.encode()[:length], frames, st.integers(0, 40))


@given(st.lists(st.builds(Frame, st.integers(0, 2**32 - 1), st.integers(0, 255), st.binary())), st.integers(1, 20))
def test_frames_survive_any_chunking(sent, chunk_size):
    data = b"".join(frame.encode() for frame in sent)
    decoder = Decoder()
    decoded = []
    for chunk in chunks(data, chunk_size):
        decoded += decoder.feed(chunk)
    assert decoded == sent


@given(st.binary(max_size=60) | cut_frames)
def test_any_bytes_end_in_a_harness_error(data):
    first, second = received_by_jobs(result_frame(1, "before") + data, chunk_size=7)
    assert first[0].value == "before"
    assert isinstance(first[-1], HarnessError)
    assert isinstance(second[-1], HarnessError)


@given(st.lists(frames, max_size=5), st.integers(20, 200))
def test_forged_frames_reach_no_other_job(forged, chunk_size):
    data = b"".join(frame.encode() + result_frame(2, number) for number, frame in enumerate(forged))
    first, second = received_by_jobs(data, chunk_size)
    assert [message.value for message in second[:-1]] == list(range(len(forged)))
    assert isinstance(second[-1], JobDiedError)
    assert len(first[:-1]) <= sum(frame.job == 1 for frame in forged)


@given(altered_messages())
def test_what_is_accepted_can_be_stored(payload):
    received = first_received(Frame(1, Kind.MESSAGE, payload).encode())
    stored = str(received) if isinstance(received, HarnessError) else received.model_dump(mode="json")
    assert storable(stored) == stored


@pytest.mark.parametrize("start", [[], ["\\"]], ids=["plain", "after a backslash"])
def test_a_message_with_too_many_values_is_refused(start):
    received = first_received(result_frame(1, start + [0] * MAX_VALUES))
    assert isinstance(received, HarnessError)
    assert "1,000,000" in str(received)


def test_separators_inside_a_string_are_not_values():
    value = ['\\"' + "[," * MAX_VALUES]
    assert first_received(result_frame(1, value)) == Done(type="result", value=value)


def test_a_flood_ends_its_own_job_only():
    flood = Frame(1, Kind.OUTPUT, bytes(MAX_PAYLOAD // 64)).encode() * 65
    first, second = received_by_jobs(flood + result_frame(2, "fine"))
    assert "64 MB" in str(first[-1])
    assert second[0].value == "fine"


path_parts = st.sampled_from(["a", "b", "..", ".", "", ".git", "git~1", "\0", "x" * 200])
paths = st.lists(path_parts, min_size=1, max_size=3).map("/".join)


@given(st.lists(paths, max_size=5, unique=True))
def test_sent_files_stay_inside_their_folder(tmp_path_factory, sent):
    tree, problem = decode_files(dict.fromkeys(sent, SentFile(data=b"", executable=False)))
    assert bool(problem) == (len(tree) < len(sent))
    assert not any(map(path_problem, tree))
    folder = tmp_path_factory.mktemp("sent")
    write_tree(tree, folder)
    assert read_tree(folder) == tree
