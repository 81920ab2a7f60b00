"""Checks your own provider end to end, for a few cents.

    python evals/check_provider.py --model anthropic/claude-haiku-5-5
    python evals/check_provider.py metaharness.toml

Name the models with the flags of `metaharness init`, or give a project file that has them. They are used in a scratch
project of easy questions. If the proposer has no model of its own, the agent uses the harness's. Each check prints a
line, and the cost follows, to compare with the provider's bill. The exit status is 0 if every check passed, 1 if one
failed, and 2 if the settings cannot be used.
"""

import argparse
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from metaharness import MetaharnessError, Project

WORDS = {
    "animal": ["horse", "tiger", "rabbit", "whale", "sheep", "zebra", "otter", "camel"],
    "fruit": ["banana", "mango", "cherry", "peach", "lemon", "grape", "pear", "apricot"],
    "vehicle": ["truck", "bicycle", "tram", "tractor", "scooter", "bus", "van", "taxi"],
}
ROWS = pd.DataFrame([{"input": word, "target": kind} for kind, words in WORDS.items() for word in words])
INIT_FLAGS = ("model", "proposer_model", "base_url", "api_key_env", "price", "proposer_price")
SEARCH_EPISODES = 6
MIN_CORRECT = 5
AGENT_TURNS = 8
AGENT_GUIDANCE = (
    "This run only checks that you can use your tools, so do not study the traces. Write proposals/check/harness.py: a "
    "harness of about ten lines that asks the model for the label and returns the reply. Then finish."
)
# The prompt does not ask for JSON, so the reply is JSON only if the provider applies the schema.
STRUCTURED_HARNESS = """
import json


class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def run(self, episode):
        properties = {"kind": {"type": "string", "enum": list(self.ctx.labels)}}
        schema = {"type": "object", "properties": properties, "required": ["kind"], "additionalProperties": False}
        question = f"Which of these is a {episode.input}: {', '.join(self.ctx.labels)}?"
        text = self.ctx.model(question, max_tokens=64, response_schema=schema).text
        try:
            return json.loads(text)["kind"]
        except (ValueError, LookupError, TypeError):
            return f"a reply that ignores the schema: {text}"
"""


class CheckFailedError(Exception):
    """A check ran, and its result is wrong."""


def settings_from_init(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the project file that `init` writes for these flags."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "words.csv")
        ROWS.to_csv(data, index=False)
        result = Project.init(Path(scratch, "project"), data=data, progress=False, **flags)
        assert result.project_file is not None
        return tomllib.loads(result.project_file.read_text())


def create_project(folder: Path, given: dict[str, Any], usd: float, sandbox: str | None) -> Project:
    """Make a project with the default seed, and with the models in the user's settings."""
    given_proposer = given.get("proposer", {})
    proposer = {
        "kind": "agent",
        "model": given_proposer.get("model", given["model"]),
        "context": given_proposer.get("context"),
        "guidance": AGENT_GUIDANCE,
        "proposals": 1,
        "turns": AGENT_TURNS,
    }
    settings = {
        "task": {"sizes": {"search": SEARCH_EPISODES, "heldout": SEARCH_EPISODES}},
        "model": given["model"],
        "proposer": proposer,
        "sandbox": {"kind": sandbox or given.get("sandbox", {}).get("kind", "auto")},
        "budget": {"usd": usd},
    }
    Project.create(folder, ROWS, settings=settings)
    return Project(folder, progress=False)


def check_connection(project: Project) -> str:
    result = project.doctor(live=True)
    if result.failures:
        name = result.failures[0]
        raise CheckFailedError(f"{name}: {result.checks[name]}")
    return "each model answered, and the agent's model used a tool"


def check_seed(project: Project) -> str:
    project.search(candidates=0, heldout=False)
    return check_answers(project, "seed")


def check_structured_output(project: Project) -> str:
    source = project.folder / "structured"
    source.mkdir()
    (source / "harness.py").write_text(STRUCTURED_HARNESS)
    project.submit(source, name="structured")
    return check_answers(project, "structured")


def check_agent(project: Project) -> str:
    earlier = {candidate.id for candidate in project.list_candidates()}
    outcome = project.search(candidates=1, heldout=False)
    for candidate_id, name, status, reason in project.query("SELECT id, name, status, reason FROM candidates").rows:
        if candidate_id in earlier:
            continue
        if status not in ("evaluated", "raced_out"):
            raise CheckFailedError(f"its harness {name!r} is {status}: {reason or outcome.stop_reason}")
        return f"it wrote the harness {name!r}, which ran"
    failures = [failure for (failure,) in project.query("SELECT failure FROM iterations").rows if failure]
    raise CheckFailedError(f"it wrote no harness: {failures[0] if failures else outcome.stop_reason}")


def check_answers(project: Project, name: str) -> str:
    """Require that a candidate got nearly every search episode right."""
    query = f"""
        SELECT count(*) FILTER (score = 1), any_value(error), any_value(answer) FILTER (score < 1)
        FROM candidates LEFT JOIN episodes ON candidate = id WHERE name = '{name}'
    """
    ((correct, error, wrong_answer),) = project.query(query).rows
    tally = f"{correct} of {SEARCH_EPISODES} easy episodes right"
    if correct >= MIN_CORRECT:
        return tally
    if error:
        raise CheckFailedError(f"{tally}. One failed: {error}")
    if wrong_answer is not None:
        raise CheckFailedError(f"{tally}. One answer was {wrong_answer}")
    raise CheckFailedError(f"{tally}. The others did not run; is --usd too low?")


def run_check(name: str, check: Callable[[Project], str], project: Project) -> bool:
    """Run a check, print its line, and say whether it passed."""
    try:
        result, finding = "ok", check(project)
    except (CheckFailedError, MetaharnessError) as error:
        result, finding = "FAILED", str(error)
    indented = finding.replace("\n", "\n" + " " * 27)
    print(f"{result:8}{name:19}{indented}", flush=True)
    return result == "ok"


def run_checks(project: Project) -> bool:
    """Say whether every check passed. The later checks need a connection and a seed that works."""
    if not run_check("connection", check_connection, project):
        return False
    if not run_check("default seed", check_seed, project):
        return False
    has_structured_output = run_check("structured output", check_structured_output, project)
    has_agent = run_check("agent proposer", check_agent, project)
    return has_structured_output and has_agent


def print_cost(project: Project, limit: float) -> None:
    query = """
        SELECT model, sum(input_tokens), sum(output_tokens), sum(usd)
        FROM spend WHERE input_tokens > 0 GROUP BY model ORDER BY model
    """
    total = 0.0
    print()
    for model, input_tokens, output_tokens, usd in project.query(query).rows:
        print(f"{model}: {input_tokens:,} tokens in, {output_tokens:,} out, ${usd:.4f}")
        total += usd
    print(f"Spent ${total:.4f} of at most ${limit:.2f} (--usd). Compare that with your provider's bill.")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?", help="a project file, or any TOML file with a [model] table")
    parser.add_argument("--usd", type=float, default=0.5, help="the most that may be spent (default: 0.50)")
    parser.add_argument("--sandbox", help="the kind of sandbox (default: the file's, or auto)")
    for name in INIT_FLAGS:
        parser.add_argument(f"--{name.replace('_', '-')}", help="as for `metaharness init`")
    return parser


def read_settings(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the user's settings, from their file or their flags."""
    flags = {name: value for name in INIT_FLAGS if (value := getattr(arguments, name))}
    if arguments.file is None and "model" in flags:
        return settings_from_init(flags)
    if arguments.file is None or flags:
        parser.error("give either a project file, or --model and the other flags of `metaharness init`")
    try:
        given = tomllib.loads(arguments.file.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.file}: {error}")
    if "model" not in given:
        parser.error(f"{arguments.file} has no [model] table. Copy one from docs/guides/services.md.")
    return given


def main(argv: list[str]) -> int:
    parser = make_parser()
    arguments = parser.parse_args(argv)
    try:
        given = read_settings(parser, arguments)
        folder = Path(tempfile.mkdtemp(prefix="check-provider-"))
        project = create_project(folder, given, arguments.usd, arguments.sandbox)
    except MetaharnessError as error:
        parser.error(str(error))
    has_passed = run_checks(project)
    print_cost(project, arguments.usd)
    print(f"The project and its traces are in {project.folder}")
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
