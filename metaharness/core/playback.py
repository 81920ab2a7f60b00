"""What a world looked like during an episode, for a person to watch. No harness or proposer gets it."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

_MOST_FRAMES = 10_000
_MOST_BYTES = 16 * 1024**2


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a playback's data must be JSON, and {type(value).__name__} is not")


def _line(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, allow_nan=False, default=_plain, separators=(",", ":")).encode() + b"\n"


class Playback:
    """Frames of text. `legend` says what single characters stand for, and `data` is any JSON value.

    Once it holds 10,000 frames or 16 MB, further frames are counted and not kept.
    """

    def __init__(self, legend: Mapping[str, str] | None = None, data: Any = None) -> None:
        legend = dict(legend or {})
        if not all(isinstance(key, str) and len(key) == 1 and isinstance(legend[key], str) for key in legend):
            raise TypeError('a legend maps single characters to their meanings, such as {"F": "food"}')
        self._head = json.loads(_line({"legend": legend, "data": data}))
        self._frames: list[bytes] = []
        self._size = 0
        self._dropped = 0

    def add(self, screen: str, caption: str = "", gauges: Mapping[str, float] | None = None, data: Any = None) -> None:
        """Add a frame. Its values are copied, so the world may go on changing them."""
        numbers: dict[str, Any] = dict(gauges or {})
        if not (isinstance(screen, str) and isinstance(caption, str)):
            raise TypeError("a frame's screen and caption must be text")
        if wrong := [name for name, n in numbers.items() if not (isinstance(n, Real) and math.isfinite(n))]:
            raise TypeError(f"the gauge {wrong[0]!r} is not a finite number")
        line = _line({"screen": screen, "caption": caption, "gauges": numbers, "data": data})
        if self._dropped or len(self._frames) == _MOST_FRAMES or self._size + len(line) > _MOST_BYTES:
            self._dropped += 1
        else:
            self._frames.append(line)
            self._size += len(line)

    def __bytes__(self) -> bytes:
        """JSON lines: the legend and data, then each frame."""
        return _line(self._head | ({"dropped": self._dropped} if self._dropped else {})) + b"".join(self._frames)
