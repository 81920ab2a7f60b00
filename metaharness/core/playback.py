"""A recording of a task's world during an episode, for a person to watch. No harness or proposer gets it."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

_MAX_FRAMES = 10_000
_MAX_BYTES = 16 * 1024**2


class Playback:
    """A series of text frames. `legend` says what single characters stand for, and `data` is any JSON value.

    Once it holds 10,000 frames or 16 MB, further frames are counted but not kept.
    """

    def __init__(self, legend: Mapping[str, str] | None = None, data: Any = None) -> None:
        legend = dict(legend or {})
        for character, meaning in legend.items():
            if not (isinstance(character, str) and len(character) == 1 and isinstance(meaning, str)):
                raise TypeError('a legend maps single characters to their meanings, such as {"F": "food"}')
        # The round trip through JSON checks the data and copies it.
        self._header = json.loads(_json_line({"legend": legend, "data": data}))
        self._frames: list[bytes] = []
        self._size = 0
        self._dropped = 0

    def add(self, screen: str, caption: str = "", gauges: Mapping[str, float] | None = None, data: Any = None) -> None:
        """Add a frame. Its values are copied, so the world may go on changing them."""
        numbers: dict[str, Any] = dict(gauges or {})
        if not (isinstance(screen, str) and isinstance(caption, str)):
            raise TypeError("a frame's screen and caption must be text")
        for name, number in numbers.items():
            if not (isinstance(number, Real) and math.isfinite(number)):
                raise TypeError(f"the gauge {name!r} is not a finite number")
        line = _json_line({"screen": screen, "caption": caption, "gauges": numbers, "data": data})
        if self._dropped or len(self._frames) == _MAX_FRAMES or self._size + len(line) > _MAX_BYTES:
            self._dropped += 1
        else:
            self._frames.append(line)
            self._size += len(line)

    def __bytes__(self) -> bytes:
        """Return the playback as JSON lines: one with the legend and the data, and then one for each frame."""
        header = dict(self._header)
        if self._dropped:
            header["dropped"] = self._dropped
        return _json_line(header) + b"".join(self._frames)


def _json_line(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, allow_nan=False, default=_from_numpy, separators=(",", ":")).encode() + b"\n"


def _from_numpy(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a playback's data must be JSON, and {type(value).__name__} is not")
