"""A clerk with no mind: it files the news by rule, and looks each answer up. It shows what the disk allows."""

from __future__ import annotations

import re
from typing import Any, Literal

NOTES: Literal["verbatim", "terse", "tidy"] = "verbatim"

VAULT = re.compile(r"[Vv]ault (\w+-\w+)")
PASSWORD = re.compile(r"\w+(?:-\w+){3}")


def filing(news: str) -> dict[str, str]:
    """`terse` keeps only names and passwords. `tidy` also strikes out the vaults that are closed."""
    if NOTES == "verbatim":
        return {"command": "cat >> notes", "stdin": f"{news}\n"}
    command, lines = "cat >> notes", ""
    for sentence in news.splitlines():
        vault = VAULT.findall(sentence)[0]
        if password := PASSWORD.search(sentence):
            lines += f"{vault} {password[0]}\n"
        elif NOTES == "tidy":  # by way of a variable, as the disk has no room for a second file
            command = f'rest=$(grep -v "^{vault} " notes); echo "$rest" > notes; {command}'
    return {"command": command, "stdin": lines}


class Harness:
    def __init__(self, ctx: Any) -> None:
        pass

    def run(self, episode: Any) -> str:
        call = episode.world.call
        while message := call("sense", names=[])["message"]:
            if "?" in message:
                found = call("shell", command=f"grep {VAULT.findall(message)[0]} notes")["stdout"]
                call("say", text=" ".join(PASSWORD.findall(found)) or "I do not know")
            else:
                call("shell", **filing(message))
        return "over"
