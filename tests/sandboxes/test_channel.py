"""Whatever bytes a sandbox sends, a job gets its own messages or a HarnessError."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaharness.core.errors import HarnessError
from metaharness.core.files.trees import path_problem, read_tree, write_tree
from metaharness.core.records import storable
from metaharness.guest.wire import MAX_PAYLOAD, MAX_VALUES, Frame, Kind
from metaharness.sandboxes.channel import Channel, DiedError, Done
from metaharness.sandboxes.files import SentFile, unpacked


class Played:
    """The streams of a sandbox that says `data`, in pieces, and ends."""

    def __init__(self):
        self.reader = asyncio.StreamReader()

    def write(self, data):
        self.written = data

    def exit_message(self):
        return ""

    async def say(self, data, size):
        for at in range(0, len(data), size):
            self.reader.feed_data(data[at : at + size])
            await asyncio.sleep(0)
        self.reader.feed_eof()


def heard(data, size=1 << 20):
    """What jobs 1 and 2 receive, up to the error that ends each."""

    async def drain(job):
        received = []
        try:
            while True:
                received.append(await job.receive())
        except HarnessError as error:
            return [*received, error]

    async def main():
        channel = Channel(streams := Played())
        with channel.job("run", {}, fork=True) as first, channel.job("run", {}, fork=True) as second:
            work = asyncio.gather(drain(first), drain(second), channel.listen(), streams.say(data, size))
            return (await asyncio.wait_for(work, 60))[:2]

    return asyncio.run(main())


def result(job, value):
    return Frame(job, Kind.MESSAGE, json.dumps({"type": "result", "value": value}).encode()).encode()


texts = st.text(st.sampled_from('a"\\,[{\0\x1b\x85\ud800\udc00\U0001f600'), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
SHAPES = [
    {"type": "call", "id": 1, "service": "model", "arguments": {}},
    {"type": "log", "fields": {}},
    {"type": "artifacts", "files": {"a": {"data": "AA==", "executable": False}}, "deleted": []},
    {"type": "result", "value": None},
    {"type": "failure", "message": "", "starved": False},
]


@st.composite
def forgeries(draw):
    """A real message with one field replaced or added."""
    shape = draw(st.sampled_from(SHAPES))
    key, value = draw(st.sampled_from([*shape, "job"])), draw(values)
    value = {"a": {"data": value, "executable": False}} if key == "files" else value
    return json.dumps(shape | {key: value}).encode()


payloads = forgeries() | st.binary(max_size=20) | st.sampled_from([b"[" * 5000, b"1" * 5000, b"1e999", b"\xff\xfe1\0"])
frames = st.builds(Frame, st.sampled_from([0, 1, 1, 1, 3]), st.just(Kind.MESSAGE) | st.integers(0, 255), payloads)


@given(st.binary(max_size=60) | st.builds(lambda f, cut: f.encode()[:cut], frames, st.integers(0, 40)))
def test_any_bytes_end_in_a_harness_error(data):
    first, second = heard(result(1, "before") + data, 7)
    assert first[0].value == "before"
    assert isinstance(first[-1], HarnessError) and isinstance(second[-1], HarnessError)


@given(st.lists(frames, max_size=5), st.integers(20, 200))
def test_forged_frames_reach_no_other_job(forged, size):
    data = b"".join(frame.encode() + result(2, number) for number, frame in enumerate(forged))
    first, (*second, end) = heard(data, size)
    assert [message.value for message in second] == list(range(len(forged))) and isinstance(end, DiedError)
    assert len(first) - 1 <= sum(frame.job == 1 for frame in forged)


@given(forgeries())
def test_what_is_accepted_can_be_stored(payload):
    (first, *_), _ = heard(Frame(1, Kind.MESSAGE, payload).encode())
    said = str(first) if isinstance(first, HarnessError) else first.model_dump(mode="json")
    assert storable(said) == said


@pytest.mark.parametrize(
    ("value", "accepted"),
    [([0] * MAX_VALUES, False), (["\\", *[0] * MAX_VALUES], False), (['\\"' + "[," * MAX_VALUES], True)],
    ids=["values", "after a backslash", "text"],
)
def test_values_are_counted_before_they_are_made(value, accepted):
    (first, *_), _ = heard(result(1, value))
    assert first == Done(type="result", value=value) if accepted else "more than 1,000,000 values" in str(first)


def test_a_flood_ends_its_own_job_only():
    flood = Frame(1, Kind.OUTPUT, bytes(MAX_PAYLOAD // 64)).encode() * 65
    first, second = heard(flood + result(2, "fine"))
    assert "sent more than 64 MB" in str(first[-1]) and second[0].value == "fine"


names = st.lists(st.sampled_from(["a", "b", "..", ".", "", ".git", "git~1", "\0", "x" * 200]), min_size=1, max_size=3)


@given(st.lists(names.map("/".join), max_size=5, unique=True))
def test_sent_files_stay_inside_their_folder(tmp_path_factory, sent):
    tree, problem = unpacked(dict.fromkeys(sent, SentFile(data=b"", executable=False)))
    assert bool(problem) == (len(tree) < len(sent)) and not any(map(path_problem, tree))
    write_tree(tree, folder := tmp_path_factory.mktemp("sent"))
    assert read_tree(folder) == tree
