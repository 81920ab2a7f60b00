"""The agent's tools. Each is a record, whose docstring and fields are what the agent is told about the tool."""

import inspect

from pydantic import Field

from metaharness.core.errors import HarnessError, suggest
from metaharness.core.files.media import media_type_of
from metaharness.core.records import Record
from metaharness.models.base import Reply, Tool, ToolCall
from metaharness.models.media import Media
from metaharness.proposers.session import ProposerSession
from metaharness.proposers.session.tools import HOST_TOOLS, use_host_tool
from metaharness.proposers.tools.arguments import parse_arguments
from metaharness.proposers.tools.smoke import Smoke
from metaharness.proposers.tools.sql import Sql

_REPORTING_SECONDS = 10  # Beyond a command's own timeout, so that the sandbox can report that it timed out.


class Run(Record):
    """Run a shell command in the workspace. It has python3 and no network. Long output is cut, and kept in a file."""

    command: str
    timeout: float = Field(default=60, gt=0, le=600, description="seconds")


class Read(Record):
    """Read a page of a file, look at a picture or a PDF, or list a folder."""

    path: str
    offset: int = Field(default=0, ge=0, description="in characters")


class Grep(Record):
    """Search files for a Python regular expression. Long lines are cut to the part around the match."""

    pattern: str
    path: str = "archive"
    glob: str = Field(default="*", description="only files whose name or path matches, such as *.py")
    offset: int = Field(default=0, ge=0, description="matches to skip")


class Write(Record):
    """Write a file, making its folders."""

    path: str
    content: str


class Edit(Record):
    """Replace the one occurrence of `old` in a file with `new`."""

    path: str
    old: str
    new: str


_TOOLS: dict[str, type[Record]] = {
    "run": Run,
    "read": Read,
    "grep": Grep,
    "write": Write,
    "edit": Edit,
    **HOST_TOOLS,
}


def tool_declarations() -> list[Tool]:
    """Return the tools as a request declares them."""
    declarations = []
    for name, arguments_type in _TOOLS.items():
        schema = arguments_type.model_json_schema()
        for field_schema in schema["properties"].values():
            del field_schema["title"]  # It only repeats the field's name.
        parameters = {"type": "object", "properties": schema["properties"], "required": schema["required"]}
        declarations.append(Tool(name=name, description=inspect.getdoc(arguments_type) or "", parameters=parameters))
    return declarations


class Toolbox:
    """Runs the agent's tool calls. Results longer than `page_size` characters are cut into pages.

    `files` are the pictures and PDFs that the latest calls have read, which go to the model after the results.
    `refused_types` are the media types that the model turned out not to take.
    """

    def __init__(self, session: ProposerSession, page_size: int) -> None:
        self._session = session
        self._page_size = page_size
        self.files: list[Media] = []
        self.refused_types: set[str] = set()

    async def run_calls(self, reply: Reply) -> list[str]:
        """Run a reply's tool calls in order, write each to the transcript, and return their results."""
        results = []
        self.files = []
        for call in reply.tool_calls:
            if reply.stop_reason == "length" and call is reply.tool_calls[-1]:
                result = "Error: your reply was cut off inside this call, so it was not run. Write less at a time."
            else:
                result = await self._result_of(call)
            action = {"kind": "action", "name": call.name, "arguments": call.arguments, "result": result}
            self._session.transcript.write(action)
            results.append(result)
        return results

    async def _result_of(self, call: ToolCall) -> str:
        """The agent's own mistakes become the call's result, so that it can correct them."""
        if call.name not in _TOOLS:
            return f"Error: there is no tool {call.name!r}. {suggest(call.name, _TOOLS)}"
        try:
            arguments = parse_arguments(_TOOLS[call.name], call.arguments)
            result = await self._run_tool(call.name, arguments)
        except HarnessError as error:
            if self._session.sandbox_is_lost:
                raise
            return f"Error: {error}"
        return result[: 2 * self._page_size]  # The sandbox cuts its results into pages, but is not trusted to.

    async def _run_tool(self, name: str, arguments: Record) -> str:
        session = self._session
        match arguments:
            case Run():
                return await self._run_command(arguments)
            case Sql() | Smoke():
                return await use_host_tool(session, arguments, self._page_size)
            case Read() | Grep():
                output = await session.use_tool(name, arguments.model_dump() | {"page": self._page_size})
            case _:
                output = await session.use_tool(name, arguments.model_dump())
        return self._show(output.file.data) if output.file else output.text

    def _show(self, data: bytes) -> str:
        """Add a picture or a PDF to `files`, and return the result of reading it."""
        gateway = self._session.resources.gateway
        assert gateway is not None
        media_type = media_type_of(data)
        if media_type is None:
            raise HarnessError("this file is not the picture or the PDF that its name says")
        if media_type in self.refused_types or not gateway.config.takes_files:
            raise HarnessError("your model cannot see this file. Go by the traces' text")
        file = Media(data, media_type)
        if file.token_bound(model="") > self._session.config.context:
            raise HarnessError("this file is too large for your context")
        self.files.append(file)
        return f"The file follows, as number {len(self.files)}."

    async def _run_command(self, run: Run) -> str:
        arguments = {
            "command": ["sh", "-c", run.command],
            "timeout": run.timeout,
            "keep": self._session.context.sandbox.output,
            "page": self._page_size,
        }
        output = await self._session.use_tool("run", arguments, timeout=run.timeout + _REPORTING_SECONDS)
        if output.status is None:
            return f"{output.text}\n[timed out after {run.timeout:g}s]"
        if output.status != 0:
            return f"{output.text}\n[exit status {output.status}]"
        return output.text
