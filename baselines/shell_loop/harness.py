"""The plain shell loop: the model writes a command, sees its output, and goes on until it says that it is done."""

from __future__ import annotations

import re
from typing import Any, Literal

TURNS: Literal[8, 16, 32] = 16
OUTPUT_CHARS: Literal[1000, 4000, 12000] = 4000
LIST_FILES: bool = False

SYSTEM = """You do a task in a Linux shell. Put one fenced bash block in each reply, like this:

```bash
ls -l
```

You will then see its output. Each block runs in a new shell, in the task's folder, with no one to answer prompts.
When the task is finished, reply with the word DONE and no block."""
REMINDER = "Nothing was run. Reply with one complete fenced bash block, or with DONE."

# All before a closing tag is thinking, because a chat template may have written the opening tag.
THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)
# The closing fence must match the opening one, so a longer fence can hold a shorter.
BLOCK = re.compile(r"^ *(`{3,})(?:bash|sh|shell) *\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
DONE = re.compile(r"^\W*DONE\b|\bDONE\W*$", re.MULTILINE)


def clip(text: str) -> str:
    half, extra = OUTPUT_CHARS // 2, len(text) - OUTPUT_CHARS
    return text if extra <= 0 else f"{text[:half]}\n[{extra} characters left out]\n{text[-half:]}"


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx

    def shell(self, episode: Any, command: str) -> str:
        try:
            result = episode.world.call("exec", command=command, timeout=60)
        except self.ctx.WorldError as error:
            return clip(f"[not run: {error}]")
        status = "timed out" if result["return_code"] is None else f"exit status {result['return_code']}"
        return f"{clip(result['stdout'] + result['stderr'])}\n[{status}]".lstrip("\n")

    def run(self, episode: Any) -> str:
        task = str(episode.input)
        if LIST_FILES:
            task += f"\n\nThe task's folder holds:\n{self.shell(episode, 'find . -maxdepth 3')}"
        messages = [{"role": "user", "content": task}]
        for _ in range(TURNS):
            try:
                reply = self.ctx.model(messages, system=SYSTEM, max_tokens=2048)
            except self.ctx.ModelError as error:
                return f"stopped: {error}"
            text = THINKING.sub("", reply.text).strip()
            if block := BLOCK.search(text):
                # Whatever follows the block was written without seeing its output.
                text, answer = text[: block.end()], self.shell(episode, block[2])
            elif "```" not in text and DONE.search(text):
                return "done"
            else:
                answer = REMINDER
            messages += [{"role": "assistant", "content": text or "(nothing)"}, {"role": "user", "content": answer}]
        return "out of turns"
