"""Episodes that are each a world's seed."""

import re
import secrets
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.tasks.tables.text import decode

_BYTES = 16
_MOST_BYTES = 64 * 1024**2
_MAKE = """Make some with: python3 -c 'import secrets; [print(secrets.token_hex(16)) for _ in range(100)]'"""


def fresh_seeds(count: int) -> str:
    return "".join(f"{secrets.token_hex(_BYTES)}\n" for _ in range(count))


def read_seeds(path: Path, emit: Listener) -> list[str]:
    if not path.is_file():
        raise UserError("no such file", f"Correct `seeds` under [task]. {_MAKE}", where=path)
    if path.stat().st_size > _MOST_BYTES:
        raise UserError("is larger than 64 MB", "Keep fewer seeds in it.", where=path)
    notices, seeds = list[str](), list[str]()
    for number, line in enumerate(decode(path, notices).split("\n"), 1):
        if seed := line.partition("#")[0].strip().lower():
            if not re.fullmatch(f"[0-9a-f]{{{2 * _BYTES}}}", seed):
                fix = f"A harness could guess a shorter one. {_MAKE}"
                raise UserError("is not a seed of 32 hexadecimal digits", fix, where=f"{path}:{number}")
            seeds.append(seed)
    if not seeds:
        raise UserError("has no seeds", _MAKE, where=path)
    for notice in notices:
        emit(Notice(notice))
    return seeds
