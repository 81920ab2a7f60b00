"""Files of world seeds. Each seed is one episode, and must be too long for a harness to guess."""

import re
import secrets
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.files.decoding import read_text

_SEED_DIGITS = 32
_MAX_FILE_BYTES = 64 * 1024**2
_HOW_TO_MAKE = """Make seeds with: python3 -c 'import secrets; [print(secrets.token_hex(16)) for _ in range(100)]'"""


def fresh_seeds(count: int) -> str:
    """Return the text of a file with this many random seeds."""
    return "".join(f"{secrets.token_hex(_SEED_DIGITS // 2)}\n" for _ in range(count))


def read_seeds(path: Path, emit: Listener) -> list[str]:
    """Return a file's seeds in lower case. Blank lines and comments that start with # are skipped."""
    if not path.is_file():
        raise UserError("no such file", f"Correct `seeds` under [task]. {_HOW_TO_MAKE}", where=path)
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"is larger than {_MAX_FILE_BYTES >> 20} MB", "Keep fewer seeds in it.", where=path)
    text = read_text(path, warn=lambda warning: emit(Notice(warning)))

    seeds = []
    for number, line in enumerate(text.split("\n"), 1):
        seed = line.partition("#")[0].strip().lower()
        if not seed:
            continue
        if len(seed) != _SEED_DIGITS or not re.fullmatch("[0-9a-f]+", seed):
            fix = f"A harness could guess a shorter seed. {_HOW_TO_MAKE}"
            raise UserError(f"is not a seed of {_SEED_DIGITS} hexadecimal digits", fix, where=f"{path}:{number}")
        seeds.append(seed)
    if not seeds:
        raise UserError("has no seeds", _HOW_TO_MAKE, where=path)
    return seeds
