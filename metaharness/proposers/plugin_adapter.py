"""A third party's proposer: the public types that it is written against, and the adapter that loads it.

The public `Workspace` and `Proposal` hold plain text and bytes, and stay as they are from release to release. Like the
tuner, a plug-in runs on the host and reads the search side's folder.
"""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from pydantic import ValidationError

from metaharness.archive.lineage import large_seed, seed_files
from metaharness.core.config.section import Options
from metaharness.core.errors import HarnessError, MetaharnessError, UserError
from metaharness.core.events import Notice
from metaharness.core.files.trees import Tree
from metaharness.core.plugin_loader import Context, Plugin, load_plugin
from metaharness.core.records import storable
from metaharness.evaluation.clock import TimedOutError
from metaharness.models.base import Request
from metaharness.models.caller import Caller
from metaharness.proposers import base
from metaharness.proposers.filenames import drop_unportable_files
from metaharness.proposers.manifest import MAX_PARENTS, tidy_hypothesis, tidy_prediction
from metaharness.proposers.parents import inherits_class
from metaharness.proposers.transcript import TranscriptFile
from metaharness.sandboxes.messages import SentFile, decode_files


async def _needs_a_search(*_: object, **__: object) -> str:
    """Stands for a tool in a workspace that a plug-in's own tests have made."""
    raise ValueError("this workspace does not belong to a search")


@dataclass(frozen=True)
class Workspace:
    """What a plug-in's proposer is given for one iteration.

    `archive` is the folder that the brief describes, and must not be changed. What is left in `notes` is kept for the
    next iteration. `await ask(prompt)` returns the text of [proposer.model]'s reply to a string or a list of messages.
    It also takes `system`, `max_tokens`, `temperature` and `stop`.

    `await smoke(proposal)` and `await sql(query)` return the text that our agent's tools of those names do. `smoke`
    also takes `split`, `count`, `episodes` and `cached`. Both raise ValueError for a request that cannot be met.
    """

    iteration: int
    brief: str
    archive: Path
    wanted: int
    direction: Literal["max", "min"]
    notes: dict[str, str]
    ask: Callable[..., Awaitable[str]]
    smoke: Callable[..., Awaitable[str]] = _needs_a_search
    sql: Callable[[str], Awaitable[str]] = _needs_a_search


@dataclass(frozen=True)
class Proposal:
    """A new harness. `files` has all of it, by relative path. `parents` are ids or names, and default to the seed.

    Of a large repository, `files` has only the editable part, as the candidates' folders in the archive do.
    `fixes` has the ids of the search episodes on which it is predicted to beat its first parent.
    """

    name: str
    files: Mapping[str, str | bytes]
    parents: Sequence[str] = ()
    hypothesis: str = ""
    fixes: Sequence[str] = ()


class Proposer(Protocol):
    """A plug-in's proposer."""

    async def propose(self, workspace: Workspace, /) -> Sequence[Proposal] | None:
        """Run one iteration. Return None if there is nothing left to propose, which ends the search."""


class PluginKind(base.ProposerKind):
    """The kind of every proposer that is not built in."""

    is_plugin: ClassVar[bool] = True

    options: Options = {}

    def open(self, context: base.ProposerContext) -> base.ProposerFactory:
        def notify(text: str) -> None:
            context.emit(Notice(text))

        plugin = load_plugin("proposer", self.kind, Context(context.project, self.settings_with_all_keys(), notify))
        plugin.require_method("propose", "workspace", is_async=True)
        return partial(_PluginProposer, plugin, self.timeout, needs_class=context.harness.is_class)


class _PluginProposer:
    """Translates to and from the public types, and turns a plug-in's exceptions into a failed iteration."""

    def __init__(self, plugin: Plugin, timeout: float, resources: base.ProposerResources, *, needs_class: bool) -> None:
        self._plugin = plugin
        self._timeout = timeout
        self._resources = resources
        self._needs_class = needs_class

    async def propose(self, workspace: base.Workspace) -> base.ProposerResult | None:
        from metaharness.proposers.tools.for_plugins import PluginTools

        archive = self._resources.archive
        transcript = TranscriptFile(archive.layout.transcript(workspace.iteration))
        caller = Caller("proposer", archive.replies("proposer"), workspace.scope)
        notes_before = {name: file.data.decode(errors="replace") for name, file in workspace.notes.items()}
        tools = PluginTools(self._resources, workspace, transcript, self._read_proposal)
        public_workspace = Workspace(
            iteration=workspace.iteration,
            brief=workspace.brief,
            archive=workspace.archive,
            wanted=workspace.wanted,
            direction="max" if workspace.sign > 0 else "min",
            notes=dict(notes_before),
            ask=partial(self._ask, caller, transcript),
            smoke=tools.smoke,
            sql=tools.sql,
        )
        transcript.write({"kind": "input", "input": workspace.brief})
        result = base.ProposerResult()
        try:
            async with asyncio.timeout(self._timeout), self._resources.budget.deadline("proposer"):
                proposals = await self._run_plugin(public_workspace)
            if proposals is None:
                return None
            result.proposals = [self._read_proposal(proposal) for proposal in proposals[: base.MAX_PROPOSALS]]
            if public_workspace.notes != notes_before:
                result.notes = self._read_notes(public_workspace.notes)
        except TimeoutError:
            result.failure = TimedOutError(f"the proposer was stopped after {self._timeout:g}s")
        except MetaharnessError as error:
            result.failure = error
        result.smoke_episodes = tools.smoke_tester.counts
        if result.failure:
            transcript.write({"kind": "error", "message": str(result.failure)})
        return result

    async def _run_plugin(self, workspace: Workspace) -> Sequence[Proposal] | None:
        try:
            returned = await self._plugin.instance.propose(workspace)
        except MetaharnessError:
            raise
        except Exception as error:  # noqa: BLE001 - a third party's fault costs only this iteration
            raise HarnessError(storable(self._plugin.describe_error(error))) from None
        if returned is None:
            return None
        if isinstance(returned, list | tuple) and all(isinstance(item, Proposal) for item in returned):
            return returned
        raise HarnessError(f"{self._plugin.title} returned neither a list of Proposals nor None")

    async def _ask(
        self, caller: Caller, transcript: TranscriptFile, /, prompt: str | list[dict[str, Any]], **settings: Any
    ) -> str:
        """This is the public workspace's `ask`."""
        gateway = self._resources.gateway
        if gateway is None:
            raise UserError(f"{self._plugin.title} asks a model, and has none", "Add a [proposer.model] section.")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        try:
            request = Request.model_validate(
                {"max_tokens": gateway.config.max_tokens, **settings, "messages": messages}
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"ask(): `{first['loc'][0]}`: {first['msg']}") from None
        # The limit falls as the budget does, and a resumed iteration must still get the replies that it paid for. So
        # the call is cached under the request as the plug-in made it.
        cache_identity = json.loads(request.model_dump_json())
        record = await gateway.call(gateway.fit_to_budget(request, caller), caller, cache_identity=cache_identity)
        transcript.write(record.event())
        return record.reply.text

    def _read_proposal(self, proposal: Proposal) -> base.Proposal:
        """Check a plug-in's proposal as a sandbox's is checked. Its own fields override those of a manifest."""
        seed = seed_files(self._resources.archive)
        tree, path_problem = _as_tree(proposal.files, seed)
        tree, name_problem = drop_unportable_files(tree, seed)
        name = storable(str(proposal.name))
        needs_class = self._needs_class and not inherits_class(large_seed(self._resources.archive))
        checked = base.read_proposal(name, tree, path_problem or name_problem, needs_class=needs_class)
        if isinstance(proposal.parents, str):
            parents = [proposal.parents]
        else:
            parents = [str(parent) for parent in proposal.parents or ()]
        hypothesis = tidy_hypothesis(storable(str(proposal.hypothesis)))
        return replace(
            checked,
            parents=parents[:MAX_PARENTS] or checked.parents,
            hypothesis=hypothesis or checked.hypothesis,
            fixes=tidy_prediction(proposal.fixes) or checked.fixes,
        )

    def _read_notes(self, notes: object) -> Tree:
        tree, problem = _as_tree(notes, seed={})
        if problem:
            raise HarnessError(f"the notes of {self._plugin.title} cannot be kept: {problem}")
        return tree


def _as_tree(files: object, seed: Tree) -> tuple[Tree, str | None]:
    """Return the acceptable files and the first problem, by the same rules as for files from a sandbox.

    A file that the seed has is executable if it is so there. A new file is executable if it starts with #!.
    """
    wrong_type = "the files are not a dict from paths to text or bytes"
    if not isinstance(files, Mapping):
        return {}, wrong_type
    sent = {}
    for name, content in files.items():
        if not isinstance(name, str) or not isinstance(content, str | bytes):
            return {}, wrong_type
        data = content.encode(errors="replace") if isinstance(content, str) else content
        executable = seed[name].executable if name in seed else data.startswith(b"#!")
        sent[name] = SentFile(data=base64.b64encode(data), executable=executable)
    return decode_files(sent)
