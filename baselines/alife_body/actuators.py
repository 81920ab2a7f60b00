"""What the mind may intend, and the action of the world that each intention becomes."""

from __future__ import annotations

import ast
import re
from shlex import quote
from typing import Any, Callable  # noqa: UP035

Action = tuple[str, dict[str, str]]
Actuators = dict[str, tuple[str, Callable[..., Action]]]  # by name: how it is written, and what it does
WAIT: Action = ("wait", {})

_PROCESSES = 'for p in /proc/[0-9]*; do read -r name < "$p/comm" && echo "${p#/proc/} $name"; done 2>/dev/null'
_MOST_ENDS = 200  # closing brackets that are tried as the end of a call


def _shell(command: str, stdin: str = "") -> Action:
    return "shell", {"command": command, "stdin": stdin}


_VOICE: Actuators = {"say": ('say("text")', lambda text: ("say", {"text": text})), "wait": ("wait()", lambda: WAIT)}
SHELL: Actuators = {"run": ('run("ls -la")', lambda command: _shell(command)), **_VOICE}
HIGH_LEVEL: Actuators = {
    "read_file": ('read_file("path")', lambda path: _shell(f"cat -- {quote(path)}")),
    "write_file": ('write_file("path", "content")', lambda path, content: _shell(f"cat > {quote(path)}", content)),
    "append_file": (
        'append_file("path", "content")',
        lambda path, content: _shell(f"cat >> {quote(path)}", content.rstrip("\n") + "\n"),
    ),
    "delete_file": ('delete_file("path")', lambda path: _shell(f"rm -- {quote(path)}")),
    "find_lines": ('find_lines("text")', lambda text: _shell(f"grep -rhF -- {quote(text)} .")),
    "list_processes": ("list_processes()", lambda: _shell(_PROCESSES)),
    "start_process": (
        'start_process("command")',
        lambda command: _shell(f"sh -c {quote(command)} </dev/null >/dev/null 2>&1 & echo $!"),
    ),
    **_VOICE,
}


def interpret(reply: str, actuators: Actuators) -> tuple[str, Action] | None:
    """The first well-formed call in a reply, and its action. The reply is parsed, and never executed."""
    for start in re.finditer(rf"\b({'|'.join(actuators)})\(", reply):
        rest = reply[start.start() :]
        for end in list(re.finditer(r"\)", rest))[:_MOST_ENDS]:
            try:
                call: Any = ast.parse(rest[: end.end()], mode="eval").body
                given = [ast.literal_eval(argument) for argument in call.args]
                named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
                if all(isinstance(value, str) for value in [*given, *named.values()]):
                    return rest[: end.end()], actuators[start[1]][1](*given, **named)
            except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
                continue
    return None
