"""The tools as a plug-in calls them: `smoke` and `sql` of the public workspace."""

from collections.abc import Callable
from typing import Any

from metaharness.core.errors import HarnessError
from metaharness.proposers.base import Proposal, ProposerResources, Workspace
from metaharness.proposers.parents import with_fixed_part
from metaharness.proposers.tools.arguments import parse_arguments
from metaharness.proposers.tools.smoke import Smoke, SmokeTester
from metaharness.proposers.transcript import TranscriptFile


class PluginTools:
    """One iteration's tools. `read_proposal` checks a proposal of the public type."""

    def __init__(
        self,
        resources: ProposerResources,
        workspace: Workspace,
        transcript: TranscriptFile,
        read_proposal: Callable[[Any], Proposal],
    ) -> None:
        self.smoke_tester = SmokeTester(resources, workspace, transcript)
        self._resources = resources
        self._iteration = workspace.iteration
        self._transcript = transcript
        self._read_proposal = read_proposal

    async def smoke(self, proposal: object, **options: object) -> str:
        harness = with_fixed_part(self._resources.archive, self._read_proposal(proposal))
        try:
            request = parse_arguments(Smoke, {**options, "name": harness.name})
            report = await self.smoke_tester.run(harness, request, saves_files=False)
        except HarnessError as error:
            raise ValueError(f"smoke(): {error}") from None
        arguments = request.model_dump(exclude_unset=True)
        self._transcript.write({"kind": "action", "name": "smoke", "arguments": arguments, "result": report.text})
        return report.text

    async def sql(self, query: str) -> str:
        try:
            rows = await self._resources.database.query(query, self._iteration)
        except HarnessError as error:
            raise ValueError(f"sql(): {error}") from None
        self._transcript.write({"kind": "action", "name": "sql", "arguments": {"query": query}, "result": rows})
        return rows
