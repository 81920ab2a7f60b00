"""Checks that each observation of a recorded episode holds what the body could sense, and nothing else.

    metaharness trace C EPISODE --playback | python3 verify.py

It shares no code with the world: the channel map is rebuilt here from the seed, as the manual specifies it.
The exit status is 0 if every frame passes, 1 if one does not, and 2 if there is no record to check.
"""

import argparse
import hashlib
import json
import re
import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

# sense: the sense that it needs, the bud that grows it, and its signals
ORGANS = {
    "interoception": (None, None, ["energy", "hydration", "integrity", "effort"]),
    "contact": (None, None, ["nutrient", "temperature", "solvent", "toxin"]),
    "chemotactile": ("contact", 0, ["humus", "stone", "clay"]),
    "plume": ("chemotactile", 0, ["scent_ahead", "scent_right", "scent_behind", "scent_left"]),
    "spectral": ("plume", 0, ["band_fast", "band_middle", "band_slow"]),
    "seam_coherence": ("spectral", 0, ["readiness", "seam_ahead", "seam_right"]),
    "proprioception": ("contact", 1, ["turned", "stepped"]),
    "tomography": (
        "proprioception",
        1,
        ["cavity", "strain", "support", "cavity_ahead", "strain_ahead", "support_ahead"],
    ),
}
ORGAN_OF = {signal: organ for organ, (_, _, signals) in ORGANS.items() for signal in signals}
NEWBORN = [organ for organ, (needs, _, _) in ORGANS.items() if needs is None]
WORLD_WORDS = {word for name in [*ORGANS, *ORGAN_OF] for word in name.split("_")} | {
    *("x", "y", "row", "column", "position", "place", "heading", "north", "south", "east", "west"),
    *("layer", "material", "hidden", "region", "cell", "topology", "organ", "sense", "sensor"),
    *("seed", "reward", "score", "fitness"),
}
ACTIONS = [
    *({"do": "step", "turn": turn} for turn in range(4)),
    *({"do": verb} for verb in ("rest", "dig", "pulse")),
    *({"do": "grow", "bud": bud} for bud in range(2)),
]
FIELDS = ["tick", "action", "senses", "signals", "sent"]


class Key:
    """The channel map of one seed."""

    def __init__(self, seed: str, scrambled: bool) -> None:
        self.secret, self.scrambled = bytes.fromhex(seed), scrambled
        ranked = sorted((self.hashed("channel", signal), signal) for signal in ORGAN_OF)
        self.signal_on = {str(channel): signal for channel, (_, signal) in enumerate(ranked)}

    def hashed(self, purpose: str, signal: str) -> int:
        return int(hashlib.blake2b(f"{purpose} {signal}".encode(), digest_size=16, key=self.secret).hexdigest(), 16)

    def value(self, signal: str, amount: int) -> float:
        share = Fraction(amount, 1000)
        if self.scrambled:
            share = 1 - share if self.hashed("flip", signal) & 1 else share
            weighted = share * Fraction(50 + self.hashed("bend", signal) % 151, 100)
            share = weighted / (weighted + 1 - share)
        return float(share)


def canonical(action: Any) -> str:
    return json.dumps(action, sort_keys=True)


def structure(sent: Any, key: Key) -> Iterator[str]:
    if not isinstance(sent, dict):
        yield "the observation is not a map"
        return
    for channel, value in sent.items():
        if channel not in key.signal_on:
            yield f"{channel!r} is not a channel"
        elif type(value) not in (int, float) or not 0 <= value <= 1:
            yield f"channel {channel} is not a number from 0 to 1"


def token_scan(received: Any) -> Iterator[str]:
    for word in sorted(WORLD_WORDS.intersection(re.findall("[a-z]+", json.dumps(received).lower()))):
        yield f"found the word {word!r}"


def provenance(frame: Any, earlier: Any, key: Key) -> Iterator[str]:
    senses, had = frame["senses"], earlier["senses"] if earlier else NEWBORN
    if senses != had:
        needs, bud, _ = ORGANS[senses[-1]]
        in_order = senses[:-1] == had and needs in had and senses[-1] not in had
        if not (earlier and in_order and frame["action"] == {"do": "grow", "bud": bud}):
            yield "the body could not have had these senses"
    for channel in frame["sent"]:
        if channel in key.signal_on and (organ := ORGAN_OF[key.signal_on[channel]]) not in senses:
            yield f"channel {channel} needs {organ}, which the body lacks"


def equivalence(frame: Any, key: Key) -> Iterator[str]:
    signals, sent = frame["signals"], frame["sent"]
    if not all(name in ORGAN_OF and type(n) is int and 0 <= n <= 1000 for name, n in signals.items()):
        yield "a recorded signal is not one that a sense gives"
        return
    due = {channel: key.value(name, signals[name]) for channel, name in key.signal_on.items() if name in signals}
    if wrong := [channel for channel in {**due, **sent} if repr(due.get(channel)) != repr(sent.get(channel))]:
        yield f"channel {wrong[0]!r} is not the encoding of the recorded signal"
    elif list(due) != list(sent):
        yield "the channels are out of order"
    elif signals and len(signals) != sum(organ in frame["senses"] for organ in ORGAN_OF.values()):
        yield "the signals are not those of the body's senses"


def check_frames(frames: list[Any], key: Key) -> Iterator[tuple[int, str]]:
    for tick, frame in enumerate(frames):
        earlier = frames[tick - 1] if tick else None
        try:
            if frame["tick"] != tick or (earlier and earlier["sent"] == {}):
                yield tick, "record: the frame is out of sequence"
            if list(frame) != FIELDS:
                yield tick, "record: the frame is not in the world's form"
            if canonical(frame["action"]) not in (map(canonical, ACTIONS) if tick else ["null"]):
                yield tick, "record: the action is not one that a body has"
            yield from ((tick, f"structure: {fault}") for fault in structure(frame["sent"], key))
            yield from ((tick, f"token scan: {fault}") for fault in token_scan(frame["sent"]))
            yield from ((tick, f"morphology provenance: {fault}") for fault in provenance(frame, earlier, key))
            yield from ((tick, f"encode-equivalence: {fault}") for fault in equivalence(frame, key))
        except (AttributeError, LookupError, TypeError):
            yield tick, "record: the frame is not in the world's form"


def check_trace(events: list[Any], frames: list[Any]) -> Iterator[tuple[int, str]]:
    """The trace is the host's own record of what crossed into the sandbox."""
    tick = 0
    for event in events:
        if event["kind"] == "input":
            yield from ((0, f"token scan: {fault} in the input") for fault in token_scan(event["input"]))
        elif event["kind"] == "action" and "result" in event:
            tick = min(tick + (event["name"] == "act"), len(frames) - 1)
            if json.dumps(event["result"]) != json.dumps(frames[tick]["sent"]):
                yield tick, "trace: the harness got something other than the recorded observation"
            elif (
                event["name"] == "act"
                and frames[tick]["sent"]
                and event["arguments"] != {"action": frames[tick]["action"]}
            ):
                yield tick, "trace: the harness asked for something other than the recorded action"
    if tick < len(frames) - 1:
        yield tick + 1, "trace: it ends before this frame"


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given twice would otherwise hide its first value."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        found[f"{name} again" if name in found else name] = value
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("playback", nargs="?", type=Path, help="the playback's file; by default, standard input")
    parser.add_argument("--trace", type=Path, help="also compare with the output of `trace C EPISODE --format json`")
    options = parser.parse_args()
    try:
        raw = options.playback.read_bytes() if options.playback else sys.stdin.buffer.read()
        lines = raw.decode(json.detect_encoding(raw)).split("\n")
        parsed = [json.loads(line, object_pairs_hook=without_repeats) for line in lines if line.strip()]
        record = [None if "data again" in line else line["data"] for line in parsed]
        if len(record) < 2:
            raise ValueError("it has no frames")
        head, *frames = record
        if head is None:
            raise ValueError("its first line gives `data` twice")
        faults = list(check_frames(frames, Key(head["seed"], head["scrambled"])))
        if options.trace:
            faults += check_trace(json.loads(options.trace.read_bytes()), frames)
    except (OSError, LookupError, RecursionError, TypeError, ValueError) as error:
        parser.error(f"cannot read this as the record of a palimpsest episode ({type(error).__name__}: {error})")
    for tick, fault in sorted(faults, key=lambda pair: pair[0]):
        print(f"frame {tick + 1} (tick {tick}): {fault}")
    if faults:
        print(f"VIOLATION: {len(dict(faults))} of {len(frames)} frames.")
        return 1
    print(f"VERIFIED: {len(frames)} frames, no violations.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
