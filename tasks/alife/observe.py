"""Look at the world of an open-ended run, also while it goes on. This only reads."""

import argparse
import sys
from collections import deque
from pathlib import Path

from history import Tick, content, ticks

_LATEST = 20


def printable(text: str) -> str:
    return "".join(mark if mark.isprintable() or mark in "\n\t" else ascii(mark)[1:-1] for mark in text)


def line(text: str, width: int = 100) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def described(tick: Tick) -> str:
    changes = [f"{'wrote' if name else 'deleted'} {path}" for path, name in tick["changes"].items()]
    lines = [f"{tick['tick']:>6}  {line(tick['action'])}", *filter(None, map(line, [tick["result"], *changes]))]
    return "\n          ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="print this file, such as /world/home/notes")
    parser.add_argument("--name", default="seed", help="the run (default: seed)")
    parser.add_argument("--tick", type=int, help="the world as it was after this tick (default: the latest)")
    asked = parser.parse_args()
    folder = Path(__file__).parent / ".metaharness/runs" / asked.name / "world"
    latest: deque[Tick] = deque(maxlen=_LATEST)
    files: dict[str, str] = {}
    for tick, hashes, _ in ticks(folder):
        if asked.tick is None or tick["tick"] <= asked.tick:
            latest.append(tick)
            files = hashes
    if not latest or asked.tick not in (None, latest[-1]["tick"]):
        sys.exit(f"The run {asked.name} has no {'ticks yet' if asked.tick is None else f'tick {asked.tick}'}.")
    if asked.path is None:
        print(*map(described, latest), f"\nFiles after tick {latest[-1]['tick']}: {len(files)}", sep="\n")
        for path, name in sorted(files.items()):
            print(f"{len(content(folder, name)):>10,}  {line(path, 400)}")
    elif asked.path not in files:
        sys.exit(f"There was no file {asked.path} after tick {latest[-1]['tick']}.")
    else:
        data = content(folder, files[asked.path])
        sys.stdout.buffer.write(printable(data.decode(errors="replace")).encode() if sys.stdout.isatty() else data)


if __name__ == "__main__":
    main()
