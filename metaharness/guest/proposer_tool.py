"""The `proposer-tool` command, by which a proposer that is a program reaches the tools that run on the host.

It runs as a script, so it imports nothing from this package. Its first argument is the address of the job's server.
"""

from __future__ import annotations

import argparse
import json
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit


def main(address: str, words: list[str]) -> None:
    """Print a tool's result. If the host refuses the request, exit with its reason."""
    arguments = vars(_parser().parse_args(words))
    tool = arguments.pop("tool")
    url = urlsplit(address)
    connection = HTTPConnection(url.netloc)  # Unlike urllib, this ignores a program's proxy settings.
    given = {name: value for name, value in arguments.items() if value is not None}
    connection.request("POST", f"{url.path}/{tool}", json.dumps(given))
    response = connection.getresponse()
    reply = json.load(response)
    if response.status != 200:
        sys.exit(f"Error: {reply['error']['message']}")
    sys.stdout.buffer.write(f"{reply}\n".encode(errors="replace"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="proposer-tool", epilog="BRIEF.md says more.")
    tools = parser.add_subparsers(dest="tool", required=True)

    smoke = tools.add_parser("smoke", help="try a proposal without using up a candidate")
    smoke.add_argument("name", help="a folder under proposals/, or a candidate's id")
    smoke.add_argument("--split", choices=["search", "train"])
    smoke.add_argument("--count", type=int, help="how many episodes")
    smoke.add_argument("--episodes", nargs="+", metavar="ID", help="these episodes, in place of --count")
    smoke.add_argument("--cached", action="store_true", help="use only cached replies")

    sql = tools.add_parser("sql", help="query the archive, and print the column names and each row as a line of JSON")
    sql.add_argument("query")
    return parser


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
