"""A body. Each tick it senses the world and itself, asks the mind, and tries what the mind intends.

It remembers a few ticks and nothing more. Whatever is to last, the mind must write into the world.
"""

from __future__ import annotations

import re
import time
from collections import deque
from typing import Any, Literal

from actuators import HIGH_LEVEL, SHELL, WAIT, Action, interpret

ACTUATORS: Literal["shell", "high-level"] = "shell"
MEMORY_TICKS: Literal[1, 2, 4] = 2
RESULT_CHARS: Literal[200, 600, 2000] = 600

WORLD_SENSES = ["disk", "files", "changes", "reserve"]  # there are also processes, memory and cpu
BODY_SENSES = ["tick", "context", "last action"]  # there is also runtime
CONTEXT_CHARS = 6000
CADENCE = 1.0  # seconds from one tick's start to the next. A scored episode has no clock, and does not wait

SYSTEM = """You are in a Linux container, in the folder /world/home. Each tick you are told what you sense, and you \
take one action. You remember only the last few ticks. Files stay.
{purpose}
Reply with exactly one of these calls, with your own arguments:
{calls}"""
CUE = "Your call:"
# A small model answers in prose until it has seen a call. This is forgotten as any tick is.
REHEARSAL = f"This is a rehearsal, and nothing is done.\n\n{CUE}"
# All before a closing tag is thinking, because a chat template may have written the opening tag.
THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} [and {len(text) - most} more characters]"


def worded(name: str, value: Any) -> str:
    if name in ("disk", "memory"):
        return f"{value['used']:,} / {value['size']:,} bytes"
    if name == "reserve":
        return f"{value['level']:,} / {value['capacity']:,} units"
    if name in ("files", "changes"):
        unit = " bytes" * (name == "files")
        return clip(", ".join(f"{path} ({fact}{unit})" for path, fact in value.items()), 400) or "none"
    return f"{value:.0%} of the allowance" if name == "cpu" else str(value)


def experience(world: dict[str, Any], body: dict[str, Any]) -> str:
    outer = [f"{name.capitalize()}: {worded(name, world[name])}" for name in WORLD_SENSES if world[name] is not None]
    inner = [f"{name.capitalize()}: {body[name]}" for name in BODY_SENSES]
    heard = ["", "MESSAGE", world["message"]] if world["message"] else []
    return "\n".join(["WORLD", *outer, "", "BODY", *inner, *heard, "", CUE])


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx

    def run(self, episode: Any) -> str:
        actuators = SHELL if ACTUATORS == "shell" else HIGH_LEVEL
        calls = [written for written, _ in actuators.values()]
        memory = deque([(REHEARSAL, calls[0])], maxlen=MEMORY_TICKS)
        started, context, last = time.monotonic(), 0, "none"
        while not (world := episode.world.call("sense", names=WORLD_SENSES))["over"]:
            began, system = time.monotonic(), SYSTEM.format(purpose=world["purpose"], calls="\n".join(calls))
            body = {"tick": world["tick"], "context": f"{context / CONTEXT_CHARS:.0%}", "last action": last}
            now = experience(world, body | {"runtime": f"{began - started:.0f}s"})
            while (context := len(system + now + "".join(map("".join, memory)))) > CONTEXT_CHARS and memory:
                memory.popleft()
            reply = self.think(system, memory, now)
            said, action = interpret(reply, actuators) or (reply, None)
            last = self.act(episode, action)
            memory.append((now, clip(said, CONTEXT_CHARS // 4) or "(nothing)"))
            if not world["purpose"]:
                time.sleep(max(0, began + CADENCE - time.monotonic()))
        return "over"

    def think(self, system: str, memory: deque[tuple[str, str]], now: str) -> str:
        messages = []
        for sensed, said in memory:
            messages += [{"role": "user", "content": sensed}, {"role": "assistant", "content": said}]
        try:
            reply = self.ctx.model([*messages, {"role": "user", "content": now}], system=system, max_tokens=512)
        except self.ctx.ModelError:
            if not memory:
                raise
            memory.clear()  # the mind's window may be smaller than CONTEXT_CHARS
            return self.think(system, memory, now)
        return THINKING.sub("", reply.text).strip()

    def act(self, episode: Any, action: Action | None) -> str:
        """A tick passes even if nothing can be done."""
        name, arguments = action or WAIT
        try:
            result = episode.world.call(name, **arguments)
        except self.ctx.WorldError as error:
            episode.world.call("wait")
            return f"refused: {error}"
        if result is None:
            return "done" if action else "nothing was done, as the reply was not one of the calls"
        status = "did not finish" if result["return_code"] is None else f"exit {result['return_code']}"
        return f"{status}\n{clip(result['stdout'] + result['stderr'], RESULT_CHARS)}".strip()
