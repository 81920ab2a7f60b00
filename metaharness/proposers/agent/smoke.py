"""The agent's trial run of a proposal. It is paid for and kept in the transcript, but makes no candidate."""

from metaharness.archive.traces import trace_bytes
from metaharness.core.errors import HarnessError, UnavailableError, suggest
from metaharness.core.records import as_text
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.outcome import Outcome
from metaharness.evaluation.runners import Runners
from metaharness.proposers.session import ProposerSession

_DEFAULT_EPISODES = _LESSONS = 3


async def smoke_test(bench: Bench, room: ProposerSession, name: str, episodes: list[str]) -> str:
    name = name.removeprefix("proposals/").strip("/")
    if name not in (names := await room.proposal_names()):
        raise HarnessError(f"there is no folder proposals/{name}. {suggest(name, names)}")
    proposal = await room.proposal(name)
    if proposal.problem:
        return f"The proposal is invalid: {proposal.problem}"
    known = {item.id: item for item in bench.splits.items["search"]}
    wanted = [episode.partition("-")[0] for episode in episodes] or list(known)[:_DEFAULT_EPISODES]
    if unknown := [episode for episode in wanted if episode not in known]:
        raise HarnessError(f"{unknown[0]!r} is not the id of a search episode")

    shows_traces = bench.config.proposer.evidence == "traces"

    def record(outcome: Outcome) -> None:
        room.record({"kind": "log", "fields": {"smoke": name, "trace": outcome.events}})

    async with Runners(bench, proposal.tree, "smoke") as runner:
        try:
            await runner.prepare("smoke", lambda _, lesson: record(lesson), _LESSONS)
        except HarnessError as error:
            return "The proposal does not load" + (f": {error}" if shows_traces else ".")
        except UnavailableError:
            return "The proposal could not be built, as the model or the sandbox failed."
        async with task_group() as group:
            tasks = [group.create_task(runner.run(known[episode], 0)) for episode in wanted]
    outcomes = [task.result() for task in tasks]
    for outcome in outcomes:
        record(outcome)
    if not shows_traces:
        return "\n".join(
            f"{e}: {o.status}, score {o.grade and o.grade.score}" for e, o in zip(wanted, outcomes, strict=True)
        )
    for episode, outcome in zip(wanted, outcomes, strict=True):
        trace = trace_bytes(outcome.events).decode()
        await room.use("write", {"path": f"smoke/{name}/{episode}.jsonl", "content": trace})
    sign = bench.task.scale.sign
    shown = min(
        outcomes, key=lambda outcome: (outcome.status == "ok", sign * outcome.grade.score if outcome.grade else 0)
    )
    lines = [_summary(episode, outcome) for episode, outcome in zip(wanted, outcomes, strict=True)]
    heading = f"The traces are in smoke/{name}/. The worst, {wanted[outcomes.index(shown)]}:"
    return "\n".join([*lines, "", heading, trace_bytes(shown.events).decode()])


def _summary(episode: str, outcome: Outcome) -> str:
    score = f"{outcome.grade.score:g}" if outcome.grade else "none"
    details = outcome.grade.details if outcome.grade else {}
    ending = outcome.error.splitlines()[-1] if outcome.error else f"answer {as_text(outcome.answer)[:100]!r}"
    facts = [outcome.status, f"score {score}", f"{outcome.cost.tokens} tokens", f"{outcome.seconds:.1f}s", ending]
    return f"{episode}: " + ", ".join(facts + [f"{key} {as_text(value)[:100]!r}" for key, value in details.items()])
