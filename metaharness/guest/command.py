"""The operations of a sandbox whose harness is a command."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import files, leftovers, link, loopback
from .program import NOT_FOUND, CapturedOutput, execute

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class _Loaded:
    command: list[str]
    keep: int
    own: set[str]
    variables: dict[str, str]

    def build(
        self,
        command: list[str],
        keep: int,
        train: list[dict[str, Any]],
        labels: list[str],
        granted: dict[str, Any],
        corpus: Collection[dict[str, Any]] = (),
    ) -> dict[str, bool]:
        files.receive_grants(**granted)
        source = Path(os.environ["METAHARNESS_SOURCE"])
        folder = Path(tempfile.mkdtemp(prefix="given-"))
        (folder / "train.jsonl").write_text("".join(json.dumps(example) + "\n" for example in train))
        (folder / "corpus.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in corpus))
        (folder / "labels.json").write_text(json.dumps(labels))
        self.command, self.keep = command, keep
        self.own = {path.relative_to(source).as_posix() for path in files.walk(source)}
        self.variables = {
            "METAHARNESS_TRAIN_FILE": str(folder / "train.jsonl"),
            "METAHARNESS_CORPUS_FILE": str(folder / "corpus.jsonl"),
            "METAHARNESS_LABELS_FILE": str(folder / "labels.json"),
        }
        return {"learns": False}

    def run(self, input: Any, seed: int, has_world: bool, folder: dict[str, Any]) -> str:
        source = os.environ["METAHARNESS_SOURCE"]
        with leftovers.scratch() as scratch, ExitStack() as stack:
            stack.callback(os.chdir, source)
            at_home = folder["files"] is None and not folder["path"]
            if at_home:
                shutil.copytree(source, scratch / "work")
            work = files.enter({**folder, "path": folder["path"] or scratch / "work"}, scratch)
            artifacts = files.Artifacts(work, **folder["artifacts"]) if folder["artifacts"] else None
            (scratch / "home").mkdir()
            variables = {**self.variables, "METAHARNESS_SEED": str(seed % 2**31), "TMPDIR": str(scratch / "home")}
            variables["HOME"] = os.environ.get("METAHARNESS_USERS_HOME") or variables["TMPDIR"]
            command = resolve_command(self.command, source, () if at_home else self.own)
            out, err = CapturedOutput(self.keep), CapturedOutput(0, echo=True)
            with loopback.serving() as gateway:
                status = execute(command, out, err, stdin=as_text(input), variables={**variables, **gateway})
            if status != 0:
                print(out.text, end="", flush=True)
            elif artifacts:
                artifacts.send()
            return answer_from_output(status, out.text, err.text)


def resolve_command(command: list[str], source: str, own: Collection[str]) -> list[str]:
    """Away from its own folder, a command still finds those of its `own` files that it names."""
    if command[:2] == ["sh", "-c"]:
        return command
    words = [re.sub(r"\$METAHARNESS_SOURCE\b|\$\{METAHARNESS_SOURCE\}", lambda _: source, word) for word in command]
    named = [word.removeprefix("./") for word in words]
    # A bare first word is looked up on PATH, as in a shell.
    return [
        f"{source}/{name}" if name in own and (index or "/" in word) else word
        for index, (word, name) in enumerate(zip(words, named))
    ]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def answer_from_output(status: int | None, printed: str, said: str) -> str:
    """What a command that has ended answered. Raises RefusedError if it failed."""
    if status == 0:
        return printed.rstrip("\r\n")
    words = (said.strip() or printed.strip()).rpartition("\n")[2][-600:]
    if status in _KILLED:
        raise link.StarvedError("the command was killed, most likely at the memory limit")
    if status == NOT_FOUND:
        raise link.RefusedError(f"the command cannot be run: {words}. A program must be in the harness or its image.")
    raise link.RefusedError(f"the command exited with status {status}" + f": {words}" * bool(words))


def lend_gateway() -> Any:
    """For a command that runs in the world: this sandbox shares its network, and holds none of its code."""
    with loopback.serving() as gateway:
        return link.current().call("program", gateway, link.RefusedError)


_loaded = _Loaded()
OPERATIONS = {"build": _loaded.build, "run": _loaded.run, "lend_gateway": lend_gateway}
resolved = resolve_command  # DEPRECATED: use resolve_command
answer = answer_from_output  # DEPRECATED: use answer_from_output
