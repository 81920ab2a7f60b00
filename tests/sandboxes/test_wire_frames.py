"""The frames that pass between the host and a sandbox."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaharness.guest.wire import Decoder, Frame

pytestmark = pytest.mark.unit


@given(st.lists(st.builds(Frame, st.integers(0, 2**32 - 1), st.integers(0, 255), st.binary())), st.integers(1, 20))
def test_frames_survive_any_chunking(frames, size):
    data, decoder = b"".join(frame.encode() for frame in frames), Decoder()
    assert [frame for at in range(0, len(data), size) for frame in decoder.feed(data[at : at + size])] == frames
