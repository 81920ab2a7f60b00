"""A third party's proposer. Like the tuner, it runs on the host and reads the search side's folder."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import ValidationError

from metaharness.core import registry
from metaharness.core.config import ProposerConfig
from metaharness.core.errors import HarnessError, MetaharnessError, UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.records import storable
from metaharness.core.trees import Tree
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import TimedOutError
from metaharness.models.base import Request
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway
from metaharness.proposers import base
from metaharness.proposers.portable import portable
from metaharness.proposers.session import MAX_PROPOSALS, new_transcript, record
from metaharness.sandboxes.files import SentFile, unpacked


@dataclass(frozen=True)
class Workspace:
    """`archive` is the folder that the brief describes, and must not be changed.

    What is left in `notes` is kept for the next iteration. `await ask(prompt)` is the text of the reply of
    [proposer.model] to a string or a list of messages; it takes `system`, `max_tokens`, `temperature` and `stop`.
    """

    iteration: int
    brief: str
    archive: Path
    wanted: int
    direction: Literal["max", "min"]
    notes: dict[str, str]
    ask: Callable[..., Awaitable[str]]


@dataclass(frozen=True)
class Proposal:
    """`files` is a whole harness, by relative path. `parents` are ids or names, and by default the seed."""

    name: str
    files: Mapping[str, str | bytes]
    parents: Sequence[str] = ()
    hypothesis: str = ""


class Proposer(Protocol):
    async def propose(self, workspace: Workspace, /) -> Sequence[Proposal] | None:
        """None ends the search: there is nothing left to propose."""


def make_proposer(config: ProposerConfig, project: Path, emit: Listener) -> registry.Plugin:
    context = registry.Context(project, config.model_dump(), lambda text: emit(Notice(text)))
    plugin = registry.make("proposer", config.kind, context)
    plugin.require("propose", "workspace", waits=True)
    return plugin


class PluggedProposer:
    def __init__(self, bench: Bench, plugin: registry.Plugin, gateway: Gateway | None) -> None:
        self._bench, self._plugin, self._gateway = bench, plugin, gateway

    async def propose(self, workspace: base.Workspace) -> base.ProposerResult | None:
        bench, limit, harvest = self._bench, self._bench.config.proposer.timeout, base.ProposerResult()
        transcript = new_transcript(bench.archive.layout.transcript(workspace.iteration))
        notes = {name: file.data.decode(errors="replace") for name, file in workspace.notes.items()}
        shown = Workspace(
            iteration=workspace.iteration,
            brief=workspace.brief,
            archive=workspace.archive,
            wanted=workspace.wanted,
            direction=bench.task.scale.direction,
            notes=dict(notes),
            ask=self._asker(Caller("proposer", bench.archive.replies("proposer"), workspace.scope), transcript),
        )
        record(transcript, {"kind": "input", "input": workspace.brief})
        try:
            async with asyncio.timeout(limit), bench.budget.deadline("proposer"):
                proposals = await self._proposals(shown)
            if proposals is None:
                return None
            harvest.proposals = [self._read(proposal) for proposal in proposals[:MAX_PROPOSALS]]
            if shown.notes != notes:
                harvest.notes = self._notes(shown.notes)
        except TimeoutError:
            harvest.failure = TimedOutError(f"the proposer was stopped after {limit:g}s")
        except MetaharnessError as error:
            harvest.failure = error
        if harvest.failure:
            record(transcript, {"kind": "error", "message": str(harvest.failure)})
        return harvest

    async def _proposals(self, workspace: Workspace) -> Sequence[Proposal] | None:
        try:
            made = await self._plugin.made.propose(workspace)
        except MetaharnessError:
            raise
        except Exception as error:  # noqa: BLE001 - a third party's fault, which costs this iteration
            raise HarnessError(storable(self._plugin.fault(error))) from None
        if made is None or (isinstance(made, list | tuple) and all(isinstance(item, Proposal) for item in made)):
            return made
        raise HarnessError(f"{self._plugin.title} returned neither a list of Proposals nor None")

    def _asker(self, caller: Caller, transcript: Path) -> Callable[..., Awaitable[str]]:
        gateway = self._gateway

        async def ask(prompt: str | list[dict[str, Any]], **settings: Any) -> str:
            if gateway is None:
                raise UserError(f"{self._plugin.title} asks a model, and has none", "Add a [proposer.model] section.")
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            try:
                request = Request.model_validate(
                    {"max_tokens": gateway.config.max_tokens, **settings, "messages": messages}
                )
            except ValidationError as error:
                raise ValueError(f"ask(): `{error.errors()[0]['loc'][0]}`: {error.errors()[0]['msg']}") from None
            limit = gateway.affordable(
                gateway.model.input_bound(request, caller.thread), request.max_tokens, "proposer"
            )
            # The limit falls as the budget does, and a resumed iteration must still get the replies that it paid for.
            gist = json.loads(request.model_dump_json())
            exchange = await gateway.call(request.model_copy(update={"max_tokens": limit}), caller, gist=gist)
            record(transcript, exchange.event())
            return exchange.reply.text

        return ask

    def _read(self, proposal: Proposal) -> base.Proposal:
        archive = self._bench.archive
        parents = [proposal.parents] if isinstance(proposal.parents, str) else list(map(str, proposal.parents or ()))
        seed = archive.seed_files()
        tree, problem = _tree(proposal.files, seed)
        tree, refusal = portable(tree, seed)
        needs_class = not self._bench.config.harness.command
        read = base.read_proposal(storable(str(proposal.name)), tree, problem or refusal, needs_class=needs_class)
        hypothesis = storable(str(proposal.hypothesis)).replace("\0", "").strip()[:4000]
        return replace(read, parents=parents[:20] or read.parents, hypothesis=hypothesis or read.hypothesis)

    def _notes(self, notes: object) -> Tree:
        tree, problem = _tree(notes, {})
        if problem:
            raise HarnessError(f"the notes of {self._plugin.title} cannot be kept: {problem}")
        return tree


def _tree(files: object, seed: Tree) -> tuple[Tree, str]:
    """Held to the same rules as files from a sandbox. A file is executable if it is a script, or is so in the seed."""
    if not isinstance(files, Mapping) or not all(
        isinstance(name, str) and isinstance(content, str | bytes) for name, content in files.items()
    ):
        return {}, "the files are not a dict from paths to text or bytes"
    sent = {}
    for name, content in files.items():
        data = content.encode(errors="replace") if isinstance(content, str) else content
        executable = seed[name].executable if name in seed else data.startswith(b"#!")
        sent[name] = SentFile(data=base64.b64encode(data), executable=executable)
    return unpacked(sent)
