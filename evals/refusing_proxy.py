"""Counts how often a search whose model calls all fail at once ends by itself and leaves no process behind.

    python -m evals.refusing_proxy [--runs 100] [--sandbox bubblewrap]

A proxy on loopback answers 403 to every CONNECT, so the search stops while its sandboxes are still starting.
This prints the figure under "A refusing proxy" in docs/reference/results.md.

It needs Linux, where the script can adopt the search's orphans and so see every process that is left.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

HUNG_SECONDS = 40  # twice the search's own time limit
REFUSAL_MESSAGE = "refuses to connect"
_PR_SET_CHILD_SUBREAPER = 36  # from <linux/prctl.h>

SEED = """
class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def run(self, episode):
        return self.ctx.model(episode.input, max_tokens=8).text
"""
PROJECT = """
[task]
kind = "classification"
data = "data.jsonl"
sizes = {{ search = 20, heldout = 40 }}
[model]
provider = "openai"
name = "m"
base_url = "https://127.0.0.1:1/v1"
price = {{ input = 1, output = 1 }}
retries = 0
[proposer]
kind = "command"
command = ["true"]
[sandbox]
kind = "{sandbox}"
"""


class RefusingHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        self.send_error(403)

    def log_message(self, *_: object, **__: object) -> None:
        """Log nothing."""


class ProxyServer(ThreadingHTTPServer):
    request_queue_size = 256  # The default of 5 would make connections wait, and every call must fail at once.


def run_search(proxy_url: str, sandbox: str) -> list[str]:
    """Run one search behind the proxy, and return what went wrong."""
    with tempfile.TemporaryDirectory() as home:
        root = Path(home, "project")
        _write_project(root, sandbox)
        environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        environment |= {"HOME": home, "TMPDIR": home, "HTTPS_PROXY": proxy_url}
        command = [sys.executable, "-m", "metaharness", "search", "--time", "20s"]

        # The output goes to a file, because a leftover process would keep a pipe open.
        log_path = Path(home, "log")
        faults = []
        try:
            with log_path.open("w") as log:
                subprocess.run(
                    command, cwd=root, env=environment, stdout=log, stderr=log, timeout=HUNG_SECONDS, check=False
                )
        except subprocess.TimeoutExpired:
            faults.append("hung")
        else:
            output = log_path.read_text()
            if REFUSAL_MESSAGE not in output or "Traceback" in output:
                faults.append(f"did not end with the proxy's refusal: {output}")
        return faults + [f"left {name}" for name in _kill_leftovers()]


def _write_project(root: Path, sandbox: str) -> None:
    (root / "harness").mkdir(parents=True)
    (root / "harness/harness.py").write_text(SEED)
    rows = [{"input": f"ticket {n}", "target": "blue" if n % 2 else "red"} for n in range(80)]
    (root / "data.jsonl").write_text("\n".join(json.dumps(row) for row in rows))
    (root / "metaharness.toml").write_text(PROJECT.format(sandbox=sandbox))


def _adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _kill_leftovers() -> list[str]:
    """Kill the descendants of this script that are still running after a second, and return their names."""
    descendants = psutil.Process().children(recursive=True)
    _, alive = psutil.wait_procs(descendants, timeout=1)
    names = []
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            names.append(process.name())
            process.kill()
    psutil.wait_procs(alive, timeout=5)
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100, help="how many searches to run")
    parser.add_argument("--sandbox", default="bubblewrap", choices=["bubblewrap", "process"])
    options = parser.parse_args()

    _adopt_orphans()
    clean_runs = 0
    with ProxyServer(("127.0.0.1", 0), RefusingHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for number in range(1, options.runs + 1):
            started = time.monotonic()
            faults = run_search(f"http://127.0.0.1:{proxy.server_port}", options.sandbox)
            if not faults:
                clean_runs += 1
            print(number, f"{time.monotonic() - started:.1f}s", *faults, file=sys.stderr, flush=True)
        proxy.shutdown()

    print(f"{clean_runs} of {options.runs} searches ended by themselves and left no process.")
    if clean_runs < options.runs:
        sys.exit(1)


if __name__ == "__main__":
    main()
