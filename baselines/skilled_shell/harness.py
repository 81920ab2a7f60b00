"""The shell loop, with skills that the model loads when it wants them, and a memory that outlives old turns."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

TURNS: Literal[8, 16, 32] = 16
RECENT_TURNS: Literal[3, 6, 12] = 6
OUTPUT_CHARS: Literal[1000, 4000, 12000] = 4000

MAX_NOTES = 20
NOTE_CHARS = 300

SYSTEM = """You do a task in a Linux shell. Put one fenced bash block in each reply, like this:

```bash
ls -l
```

You will then see its output. Each block runs in a new shell, in the task's folder, with no one to answer prompts.
When the task is finished, reply with the word DONE and no block.

You see only your last {recent} turns. To add to your memory, write a line `NOTE: text` before the block.
To read one of these skills, write a line `SKILL: name` before the block, or with no block:

{skills}

{memory}"""
REMINDER = "Nothing was run. Reply with one complete fenced bash block, or with DONE."

# All before a closing tag is thinking, because a chat template may have written the opening tag.
THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)
# The closing fence must match the opening one, so a longer fence can hold a shorter.
BLOCK = re.compile(r"^ *(`{3,})(?:bash|sh|shell) *\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
DONE = re.compile(r"^\W*DONE\b|\bDONE\W*$", re.MULTILINE)
NOTE = re.compile(r"^[ `*]*NOTE:[ *]*(.+)", re.MULTILINE)
SKILL = re.compile(r"^[ `*]*SKILL:[ `*]*([\w-]+)", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    body: str


def read_skill(path: Path) -> Skill:
    """The front matter must give each value on one line."""
    _, front, body = re.split(r"^---$", path.read_text(encoding="utf-8"), maxsplit=2, flags=re.MULTILINE)
    fields = dict(re.findall(r"^(\w+): *(.*)", front, re.MULTILINE))
    return Skill(fields["name"], fields["description"], body.strip())


def clip(text: str) -> str:
    half, extra = OUTPUT_CHARS // 2, len(text) - OUTPUT_CHARS
    return text if extra <= 0 else f"{text[:half]}\n[{extra} characters left out]\n{text[-half:]}"


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        self.skills = {skill.name: skill for skill in map(read_skill, sorted(Path("skills").glob("*/SKILL.md")))}
        self.memory = Path("MEMORY.md").read_text(encoding="utf-8").strip()

    def system(self, notes: list[str], loaded: list[str]) -> str:
        """Notes and loaded skills go here, where trimming does not reach them."""
        listing = "\n".join(f"- {skill.name}: {skill.description}" for skill in self.skills.values())
        parts = [SYSTEM.format(recent=RECENT_TURNS, skills=listing, memory=self.memory)]
        parts += [f"# Skill: {name}\n\n{self.skills[name].body}" for name in dict.fromkeys(loaded)]
        if notes:
            parts.append("# Your notes on this task\n\n" + "\n".join(f"- {note}" for note in notes[-MAX_NOTES:]))
        return "\n\n".join(parts)

    def shell(self, episode: Any, command: str) -> str:
        try:
            result = episode.world.call("exec", command=command, timeout=60)
        except self.ctx.WorldError as error:
            return clip(f"[not run: {error}]")
        status = "timed out" if result["return_code"] is None else f"exit status {result['return_code']}"
        return f"{clip(result['stdout'] + result['stderr'])}\n[{status}]".lstrip("\n")

    def run(self, episode: Any) -> str:
        history: list[dict[str, str]] = []
        notes: list[str] = []
        loaded: list[str] = []
        for _ in range(TURNS):
            messages = [{"role": "user", "content": str(episode.input)}, *history[-2 * RECENT_TURNS :]]
            try:
                reply = self.ctx.model(messages, system=self.system(notes, loaded), max_tokens=2048)
            except self.ctx.ModelError as error:
                return f"stopped: {error}"
            text = THINKING.sub("", reply.text).strip()
            block = BLOCK.search(text)
            prose = text[: block.start()] if block else text
            answers = []
            for note in NOTE.findall(prose):
                if note[:NOTE_CHARS] not in notes:
                    notes.append(note[:NOTE_CHARS])
            for name in SKILL.findall(prose):
                if name in self.skills:
                    loaded.append(name)
                    answers.append(f"The skill {name} is now in your instructions.")
                else:
                    answers.append(f"There is no skill named {name}.")
            if block:
                # Whatever follows the block was written without seeing its output.
                text = text[: block.end()]
                answers.append(self.shell(episode, block[2]))
            elif not answers and "```" not in text and DONE.search(NOTE.sub("", text)):
                return "done"
            answer = "\n".join(answers) or REMINDER
            history += [{"role": "assistant", "content": text or "(nothing)"}, {"role": "user", "content": answer}]
        return "out of turns"
