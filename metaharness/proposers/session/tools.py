"""Runs the host's tools for a proposer in a sandbox: our agent calls them, and a program has `proposer-tool`."""

import inspect

from metaharness.core.errors import HarnessError, suggest
from metaharness.core.resources import template
from metaharness.proposers.base import Proposal
from metaharness.proposers.session import ProposerSession
from metaharness.proposers.tools.smoke import Smoke
from metaharness.proposers.tools.sql import Sql

HOST_TOOLS: dict[str, type[Sql | Smoke]] = {"sql": Sql, "smoke": Smoke}


def describe_command() -> str:
    """Return the part of the brief that describes `proposer-tool`."""
    return template("proposer_tool.md").render({name: inspect.getdoc(tool) for name, tool in HOST_TOOLS.items()})


async def use_host_tool(session: ProposerSession, request: Sql | Smoke, page: int) -> str:
    """Return a tool's result. Raises HarnessError, with a message for the proposer, if the request cannot be met.

    The sandbox cuts a result that is longer than `page` characters, and saves all of it in a file.
    """
    if isinstance(request, Sql):
        text = await session.resources.database.query(request.query, session.workspace.iteration)
    else:
        report = await session.smoke_tester.run(await _find_harness(session, request.name), request)
        for path, content in report.files.items():
            await session.use_tool("write", {"path": path, "content": content})
        text = report.text
    if len(text) <= page:
        return text
    return await session.request(str, "fit", {"text": text, "page": page})


async def _find_harness(session: ProposerSession, name: str) -> Proposal:
    """Return the proposal with this name, or else the candidate with this id."""
    name = name.removeprefix("proposals/").strip("/")
    names = await session.proposal_names()
    if name in names:
        return await session.read_proposal(name)
    archive = session.resources.archive
    for candidate in archive.in_study():
        if candidate.id == name:
            return Proposal(name, archive.source(candidate), candidate.parents)
    raise HarnessError(f"there is no folder proposals/{name}. {suggest(name, names)}")
