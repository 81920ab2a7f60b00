"""Has GEPA optimise a project's seed harness, for evals/against_gepa.py.

It uses `optimize_anything`, GEPA's interface for code. Its settings are the defaults, with these choices:

- The candidate is one text with all the harness's files, as a program is one text in GEPA's own ARC-AGI example. With a
  component for each file, a reflection would see one file and could change no other.
- The background is what our brief says of the task and of the harness's API, and the first 100 train examples. A
  harness gets all of them in `ctx.train`.
- GEPA reflects on the search episodes and selects by them, as our agent does. Minibatches from the train split would
  mislead it, because a harness finds their answers in `ctx.train`.
- The feedback is the episode's trace. A long one loses its middle, because three whole traces of `palimpsest` are about
  200,000 characters.
- Evaluations are cached, and a minibatch on which the parent is perfect is skipped. Both save GEPA episodes.
"""

import asyncio
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evals.relay import Relay
from metaharness import Project
from metaharness.core.config import BudgetConfig
from metaharness.core.errors import BudgetExhaustedError, HarnessError, InfrastructureError
from metaharness.core.files.trees import File, Tree, read_tree
from metaharness.core.interrupts import run_to_end
from metaharness.evaluation.outcome import RunOutcome
from metaharness.evaluation.runner import HarnessRunner
from metaharness.project.files import ProjectFiles
from metaharness.project.session import open_session
from metaharness.tasks.splits import Item

Evaluation = tuple[float, dict[str, str]]  # a score, and the feedback that GEPA reflects on

TRAIN_EXAMPLES_SHOWN = 100
STEP_CHARACTERS = 10_000  # of an episode's model calls and actions
LOG_CHARACTERS = 4_000  # of what the harness logged and printed, and of an error
MAX_ITERATIONS = 1_000  # Skipped minibatches are free, so nothing else would stop a search with a perfect candidate.
TRIES = 3  # of an episode that is unavailable

OBJECTIVE = """\
Write a better harness for the task below. A harness is the code around a fixed model: its prompts, retrieval, memory,
tools and control flow. You cannot change the model. You may change everything else. A higher mean score is better. At
the end, the best harness is tested on episodes that you never see, and only a gain there counts.

Do not put an evaluated input or its answer in the source, or a rule that exists for one of them. You may use the train
examples and the labels at run time, and general knowledge of the field."""

FORMAT = f"""\
The component is the harness's whole folder as one text. Each file starts with a line such as `### FILE: harness.py`.
You may add, rewrite and drop files, and a file that you leave out is gone. `harness.py` must define the class below.
The evaluation results show up to {STEP_CHARACTERS:,} characters of an episode's steps, and {LOG_CHARACTERS:,} of what
the harness logged or printed."""

_FILE_LINE = re.compile(r"^### FILE: *(\w[\w.-]*(?:/\w[\w.-]*)*) *\n", re.MULTILINE)


@dataclass(frozen=True)
class GepaResult:
    """`files` are those of GEPA's best candidate, or None if that is the seed. `candidates` counts its proposals."""

    files: Tree | None
    candidates: int


def optimise(project: Project, relay: Relay, episode_limit: int, folder: Path) -> GepaResult:
    """Run GEPA until `episode_limit` has no room for one more candidate. Its inputs and its log go in `folder`."""
    from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig, optimize_anything

    workspace = project.workspace(folder / "workspace")
    seed_folder = workspace / "archive/candidates/c000/source"
    seed = join_files(read_tree(seed_folder))
    reflection_model: Any = relay.complete
    reflection = ReflectionConfig(reflection_lm=reflection_model, skip_perfect_score=True, perfect_score=1.0)
    engine = EngineConfig(run_dir=str(folder / "run"), cache_evaluation=True)

    def should_stop(gepa_state: Any) -> bool:
        return not evaluator.has_room_for_a_candidate or relay.is_at_limit or gepa_state.i >= MAX_ITERATIONS

    project_files = ProjectFiles(project.folder)
    with project_files.fresh_task_imports():
        evaluator = SandboxEvaluator(project_files, episode_limit)
        result = optimize_anything(
            seed_candidate=seed,
            batch_evaluator=evaluator.evaluate,
            dataset=list(evaluator.episodes),
            objective=OBJECTIVE,
            background=background(workspace),
            config=GEPAConfig(engine=engine, reflection=reflection, stop_callbacks=should_stop),
        )
    files = split_files(str(result.best_candidate)) if result.best_idx else None
    return GepaResult(files, relay.usage.requests)


# What GEPA is given


def join_files(files: Tree) -> str:
    return "".join(f"### FILE: {name}\n{files[name].data.decode()}" for name in sorted(files))


def split_files(candidate: str) -> Tree:
    """Return a candidate's files. Any text before the first file's line is harness.py, unless that file follows."""
    opening, *named = _FILE_LINE.split(candidate)
    texts = {"harness.py": opening} | dict(zip(named[::2], named[1::2], strict=True))
    return {name: File(text.encode()) for name, text in texts.items()}


def background(workspace: Path) -> str:
    """Return what a workspace's brief says of the task and the harness's API, without its advice on how to work."""
    brief = (workspace / "BRIEF.md").read_text(encoding="utf-8")
    task = re.search(r"^## The task\n(.*?)^## ", brief, re.MULTILINE | re.DOTALL)
    api = re.search(r"^(```python\nclass Harness.*?)^- A proposal is rejected", brief, re.MULTILINE | re.DOTALL)
    if not task or not api:
        raise ValueError("the brief's layout has changed, so GEPA would not be told of the task or the harness's API")
    parts = ["### The task", task[1].strip(), "### The harness", FORMAT, api[1].strip()]

    train = (workspace / "archive/train.jsonl").read_text(encoding="utf-8").splitlines()
    if train:
        shown = train[:TRAIN_EXAMPLES_SHOWN]
        parts += [f"### {len(shown)} of the {len(train)} examples in ctx.train", "\n".join(shown)]
    return "\n\n".join(parts)


def feedback(outcome: RunOutcome) -> dict[str, str]:
    """Return an episode's trace in parts, so that many steps do not crowd out the logs, an error or the grade."""
    lines = defaultdict(list)
    for event in outcome.events:
        kind: str = event["kind"]
        part = {"model": "steps", "action": "steps", "log": "logs", "output": "logs"}.get(kind, kind)
        fields = {key: value for key, value in event.items() if key != "kind"}
        lines[part].append(json.dumps(fields, ensure_ascii=False, separators=(",", ":")))
    return {
        part: _without_middle("\n".join(texts), STEP_CHARACTERS if part == "steps" else LOG_CHARACTERS)
        for part, texts in lines.items()
    }


def _without_middle(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    return f"{text[: size // 2]}\n[{len(text) - size:,} characters are left out]\n{text[-size // 2 :]}"


# Running its candidates


class SandboxEvaluator:
    """Runs GEPA's candidates as the agent's smoke runs are run, with the project's sandbox, model, grader and budget.

    `episodes` are the search episodes, by id. No other split can be reached from here.
    """

    def __init__(self, files: ProjectFiles, episode_limit: int) -> None:
        self._files = files
        self._task = self._files.task()
        self._episode_limit = episode_limit
        self._episodes_used = 0
        data = self._files.task_data(self._task, self._files.archive())
        self.episodes = {item.id: item for item in data.splits.items["search"]}

    @property
    def has_room_for_a_candidate(self) -> bool:
        return self._episodes_used + len(self.episodes) <= self._episode_limit

    def evaluate(self, pairs: list[tuple[str, str]]) -> list[Evaluation]:
        """Evaluate each pair of a candidate and an episode's id."""
        evaluations: dict[tuple[str, str], Evaluation] = {}
        for candidate in dict.fromkeys(candidate for candidate, _ in pairs):
            ids = list(dict.fromkeys(episode for owner, episode in pairs if owner == candidate))
            results = run_to_end(self._run(candidate, [self.episodes[episode] for episode in ids]))
            evaluations |= {(candidate, episode): result for episode, result in zip(ids, results, strict=True)}
        return [evaluations[pair] for pair in pairs]

    async def _run(self, candidate: str, items: list[Item]) -> list[Evaluation]:
        limits = BudgetConfig(episodes=self._episode_limit)
        async with open_session(self._files, "search", self._task, limits, untrusted_code=True) as session:
            data = session.evaluator.data
            runtime = session.evaluator.runtime
            source = split_files(candidate)
            async with HarnessRunner(data, runtime, session.evaluator.archive, source, "smoke") as runner:
                try:
                    await runner.prepare("smoke", lambda dataset, outcome: None)
                except (HarnessError, BudgetExhaustedError) as error:  # `learn` may need more episodes than are left.
                    evaluations = [(data.scale.failure, {"error": f"The harness does not load: {error}"})] * len(items)
                else:
                    evaluations = await asyncio.gather(*(_run_episode(runner, item) for item in items))
            self._episodes_used = int(runtime.budget.spent.episodes)
        return evaluations


async def _run_episode(runner: HarnessRunner, item: Item) -> Evaluation:
    for _ in range(TRIES):
        outcome = await runner.run(item, 0)
        if outcome.grade:
            return outcome.grade.score, feedback(outcome)
    raise InfrastructureError(f"an episode was unavailable {TRIES} times: {outcome.error}", "Start the run again.")
