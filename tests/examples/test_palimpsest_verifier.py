"""The palimpsest's verifier passes honest records, and names the frame of any other."""

import json
import math
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.palimpsest import ACTIONS, PALIMPSEST, deep_world, new_world, recording, task

from evals.palimpsest_layers import world_seed

verify = PALIMPSEST.verify
KEY = verify.Key(world_seed(0), False)
CHANNEL = {signal: channel for channel, signal in KEY.signal_on.items()}


@pytest.fixture(scope="module")
def lines():
    return [json.dumps(line | {"screen": ""}) for line in recording(deep_world())]


def frames_of(lines, count):
    return [json.loads(line)["data"] for line in lines[1 : count + 1]]


def run(text, *arguments):
    command = [sys.executable, "-I", "-S", verify.__file__, *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True)


@pytest.mark.parametrize("scrambled", [False, True])
def test_200_observations_of_a_blind_probe_leak_nothing(scrambled, monkeypatch):
    monkeypatch.setattr(task, "SCRAMBLED", scrambled)  # the setting that a user edits
    chance, audited = random.Random(0), 0
    for number in range(6):
        world = new_world(number)
        received = [world.observe()]
        while received[-1]:
            received.append(world.act(chance.choice(ACTIONS)))
        head, *frames = [line["data"] for line in recording(world)]
        assert head["scrambled"] == scrambled and [frame["sent"] for frame in frames] == received
        assert list(verify.check_frames(frames, verify.Key(**head))) == []
        assert list(verify.check_frames(frames[:1], verify.Key(head["seed"], not scrambled)))
        audited += len(received)
    assert audited >= 200 and not list(verify.token_scan(task.INPUT))


def test_all_29_channels_are_clean(lines):
    assert len(frames_of(lines, 400)[-1]["sent"]) == 29
    done = run("\n".join(lines))
    assert (done.returncode, done.stdout) == (0, "VERIFIED: 401 frames, no violations.\n")


def test_one_changed_value_fails_and_names_the_frame(lines):
    line = json.loads(lines[13])
    channel = CHANNEL["energy"]
    line["data"]["sent"][channel] += 1e-12
    done = run("\n".join([*lines[:13], json.dumps(line), *lines[14:46]]))
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"frame 13 (tick 12): encode-equivalence: channel '{channel}' is not the encoding of the recorded signal",
        "VIOLATION: 1 of 45 frames.",
    ]


@given(tick=st.integers(0, 29), part=st.sampled_from(["sent", "signals"]), chance=st.randoms(), drop=st.booleans())
def test_the_least_change_to_any_value_is_found(lines, tick, part, chance, drop):
    frames = frames_of(lines, 30)
    values = frames[tick][part]
    name = chance.choice(list(values))
    values[name] = math.nextafter(values[name], 2) if part == "sent" else values[name] + 1
    if drop:
        del values[name]
    assert {at for at, _ in verify.check_frames(frames, KEY)} == {tick}


def sending(extra):
    return lambda frame: frame["sent"].update(extra)


def sensing_early(frame):
    """Encoded as it should be, so that only provenance can tell."""
    frame["signals"]["band_fast"] = 500
    frame["sent"] = PALIMPSEST.channels.Channels(world_seed(0), scrambled=False).encode(frame["signals"])


@pytest.mark.parametrize(
    ("tamper", "fault"),
    [
        *[(sending({key: 0.5}), "structure") for key in ("29", "-1", "07", "1.0")],
        *[(sending({CHANNEL["toxin"]: v}), "structure") for v in (math.nan, math.inf, 7, False, None, "0", [3, 4])],
        (lambda frame: frame.update(sent=[0.5]), "structure"),
        (sending({"x": 0.5}), "token scan: found the word 'x'"),
        (sending({CHANNEL["toxin"]: {"a": ["some Clay"]}}), "token scan: found the word 'clay'"),
        (sensing_early, "needs spectral, which the body lacks"),
        (lambda frame: frame["senses"].append("spectral"), "could not have had these senses"),
        (lambda frame: frame.update(sent=dict(reversed(frame["sent"].items()))), "out of order"),
        (sending({CHANNEL["toxin"]: -0.0}), "encode-equivalence"),
        (lambda frame: frame.update(tick=3), "out of sequence"),
        (lambda frame: frame.update({"sent again": {"x": 3}}), "not in the world's form"),
        (lambda frame: frame.update(action={"do": "goto", "x": 3}), "not one that a body has"),
        (lambda frame: frame.pop("signals"), "not in the world's form"),
    ],
)
def test_each_check_finds_its_kind_of_leak(lines, tamper, fault):
    frames = frames_of(lines, 3)
    tamper(frames[2])
    faults = list(verify.check_frames(frames, KEY))
    assert {tick for tick, _ in faults} == {2} and any(fault in words for _, words in faults)


def test_a_key_given_twice_hides_nothing(lines):
    twice = lines[1].replace('"sent": {', f'"sent": {{"{CHANNEL["toxin"]}": 0.123, ')
    assert run(f"{lines[0]}\n{twice}").returncode == 1
    assert run(f'{lines[0]}\n{lines[1][:-1]}, "data": 1}}').returncode == 1


def test_the_trace_must_agree_with_the_record(lines):
    frames = frames_of(lines, 4)
    events = [
        {"kind": "action", "name": "act", "arguments": {"action": frame["action"]}, "result": dict(frame["sent"])}
        for frame in frames[1:]
    ]
    assert [tick for tick, _ in verify.check_trace([events[0] | {"arguments": {}}, *events[1:]], frames)] == [1]
    assert list(verify.check_trace(events, frames)) == []
    assert [tick for tick, _ in verify.check_trace(events[:2], frames)] == [3]
    events[1]["result"]["28"] = 0.123
    events.append({"kind": "input", "input": {"energy": 4}})
    assert [tick for tick, _ in verify.check_trace(events, frames)] == [2, 0]


@pytest.mark.parametrize(
    "text", ["", "no JSON", '{"data": {"seed": "00", "scrambled": false}}', '{"data": null}\n' * 2]
)
def test_what_is_no_record_is_not_verified(text):
    done = run(text)
    assert done.returncode == 2 and "cannot read this" in done.stderr and not done.stdout
