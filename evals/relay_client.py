"""Shows you requests that were sent to a language model, and hands in your replies as that model's.

    COMMAND FOLDER                      waits for the next request, and prints it
    COMMAND FOLDER --page 2             prints a further page of a long request
    COMMAND FOLDER --reply 7 < FILE     hands in the reply to request 7, then waits for the next request and prints it

A reply is plain text, and its last line is @@end. If the conversation offers tools, any number of calls may follow the
text. Nothing is quoted or escaped:

    Any text.
    @@call TOOL
    @@arg NAME a value of one line
    @@arg NAME
    a value of several lines,
    exactly as written, up to the next @@call, @@arg or @@end line
    @@end

Write a value that is not a string as JSON, such as 120 or ["a", "b"].
"""

# This file uses only the standard library, so that it can be copied to a place from which the project cannot be seen.

import argparse
import sys
import time
from pathlib import Path

END_OF_RUN = "The run is over. No reply is needed.\n"
PAGE_CHARACTERS = 28_000  # A model's shell may cut longer output.
POLL_SECONDS = 0.05
WAIT_SECONDS = 500  # A model's shell may give up on a longer command.


def request_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.request.txt"


def reply_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.reply.txt"


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that it is complete when it appears."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(data)
    partial.rename(path)


def unanswered_number(folder: Path) -> int:
    """Return the number of the first request that has no reply. That request may not have been made yet."""
    number = 1
    while reply_file(folder, number).exists():
        number += 1
    return number


def hand_in(folder: Path, number: int, reply: bytes) -> None:
    """Write the reply to a request. Exit with a message if that request is not the one that is waiting."""
    if number != unanswered_number(folder) or not request_file(folder, number).exists():
        sys.exit(f"Request {number} is not waiting for a reply. Run this without --reply to see the one that is.")
    if request_file(folder, number).read_text(encoding="utf-8") != END_OF_RUN:
        write_whole(reply_file(folder, number), reply)


def next_request(folder: Path, page: int = 1) -> str:
    """Wait for a request that has no reply, and return one page of it with a line that says what to do next."""
    number = unanswered_number(folder)
    deadline = time.monotonic() + WAIT_SECONDS
    while not request_file(folder, number).exists():
        if time.monotonic() > deadline:
            return "No request has come yet. That is normal. Run this again, without --reply, to keep waiting."
        time.sleep(POLL_SECONDS)

    text = request_file(folder, number).read_text(encoding="utf-8")
    if text == END_OF_RUN:
        return text
    pages = [text[start : start + PAGE_CHARACTERS] for start in range(0, len(text), PAGE_CHARACTERS)]
    if not 1 <= page <= len(pages):
        return f"The last page of request {number} is page {len(pages)}."
    next_step = f"Read on with --page {page + 1}" if page < len(pages) else f"Answer with --reply {number}"
    place = f"Request {number}, page {page} of {len(pages)}"
    return f"[{place}]\n{pages[page - 1]}\n[{place}. {next_step}.]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--page", type=int, default=1)
    parser.add_argument("--reply", type=int, metavar="REQUEST")
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"there is no folder {options.folder}")
    if options.reply is not None:
        hand_in(options.folder, options.reply, sys.stdin.buffer.read())
    print(next_request(options.folder, options.page))


if __name__ == "__main__":
    main()
