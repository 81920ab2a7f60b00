"""Runs a search whose every model call fails at once, and counts how often it ends by itself and leaves no process.

    python -m evals.refusing_proxy [--runs 100] [--sandbox bubblewrap]

A proxy on loopback answers 403 to every CONNECT, and the model has `retries = 0`. The search gives up while sandboxes
are still starting. This script needs Linux: it adopts every orphan of the search, so it sees all that are left.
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

HUNG_SECONDS = 40  # twice the search's own limit
_PR_SET_CHILD_SUBREAPER = 36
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


class Refusal(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        self.send_error(403)

    def log_message(self, *_: object, **__: object) -> None:
        pass


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256


def write_project(root: Path, sandbox: str) -> None:
    rows = [{"input": f"ticket {n}", "target": ("red", "blue")[n % 2]} for n in range(80)]
    (root / "harness").mkdir(parents=True)
    (root / "harness/harness.py").write_text(SEED)
    (root / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (root / "metaharness.toml").write_text(PROJECT.format(sandbox=sandbox))


def end_leftovers() -> list[str]:
    """Kills this script's descendants, and returns the names of those that were still running after a second."""
    _, alive = psutil.wait_procs(psutil.Process().children(recursive=True), timeout=1)
    names = []
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            names.append(process.name())
            process.kill()
    psutil.wait_procs(alive, timeout=5)
    return names


def search(proxy: str, sandbox: str) -> list[str]:
    """Runs one search, and returns what went wrong."""
    with tempfile.TemporaryDirectory() as folder:
        root, log = Path(folder, "project"), Path(folder, "log")
        write_project(root, sandbox)
        variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        variables |= {"HOME": folder, "TMPDIR": folder, "HTTPS_PROXY": proxy}
        command = [sys.executable, "-m", "metaharness", "search", "--time", "20s"]
        faults = []
        with log.open("w") as output:
            try:
                subprocess.run(
                    command, cwd=root, env=variables, stdout=output, stderr=output, timeout=HUNG_SECONDS, check=False
                )
            except subprocess.TimeoutExpired:
                faults.append("hung")
        said = log.read_text()
        if not faults and ("episodes cannot be run" not in said or "Traceback" in said):
            faults.append(f"did not end with the outage's message: {said}")
        return faults + [f"left {name}" for name in end_leftovers()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--sandbox", default="bubblewrap", choices=["bubblewrap", "process"])
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    clean = 0
    with Proxy(("127.0.0.1", 0), Refusal) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for number in range(1, options.runs + 1):
            started = time.monotonic()
            faults = search(f"http://127.0.0.1:{proxy.server_port}", options.sandbox)
            if not faults:
                clean += 1
            print(number, f"{time.monotonic() - started:.1f}s", *faults, file=sys.stderr, flush=True)
        proxy.shutdown()
    print(f"{clean} of {options.runs} searches ended by themselves and left no process.")
    sys.exit(clean < options.runs)


if __name__ == "__main__":
    main()
