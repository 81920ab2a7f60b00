"""The agent's tools. A model's docstring and fields are what the agent is told."""

import asyncio
import inspect
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from metaharness.archive import database
from metaharness.archive.building import build
from metaharness.archive.rows import Audience
from metaharness.archive.store import Archive
from metaharness.core import janitor
from metaharness.core.errors import BudgetExhaustedError, HarnessError, suggest
from metaharness.core.records import Record
from metaharness.core.resources import PACKAGE
from metaharness.evaluation.bench import Bench
from metaharness.models.base import Reply, Tool, ToolCall
from metaharness.proposers.agent.smoke import smoke_test
from metaharness.proposers.session import ProposerSession

_SQL_ROWS, _SQL_SECONDS = 500, 30
_EXIT_SECONDS = 2  # for a query that was killed


class Run(Record):
    """Run a shell command in the workspace. It has python3 and no network. Long output is cut, and kept in a file."""

    command: str
    timeout: float = Field(default=60, gt=0, le=600, description="seconds")


class Read(Record):
    """Read a page of a file, or list a folder."""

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


class Sql(Record):
    """Query the archive with DuckDB SQL. The views:
    candidates(id, name, parents, status, reason, hypothesis, iteration): only status 'evaluated' has run every episode
    episodes(candidate, split, episode, trial, status, score, answer, error, input_tokens, output_tokens, usd, seconds)
    events(candidate, split, episode, trial, seq, kind, data): the traces' lines, such as data->>'input',
    data->>'target' or data->>'$.reply.text'
    metrics(candidate, split, episode, trial, name, value)
    One row for each failed episode of c000:
    SELECT episode, max(data->>'input'), list(data->>'$.reply.text') FILTER (kind = 'model'), max(data->>'answer'),
    max(data->>'target') FROM events WHERE candidate = 'c000' GROUP BY 1 HAVING max(data->>'score')::DOUBLE < 1"""

    query: str


class Smoke(Record):
    """Load proposals/<name> and run it with the real model on a few search episodes. It shows the results and the
    worst trace, saves every trace, and costs budget. It finds crashes and broken prompts; so few episodes
    cannot rank ideas."""

    name: str
    episodes: list[str] = Field(default=[], max_length=8, description="episode ids; by default the first three")


_TOOLS: dict[str, type[Record]] = {tool.__name__.lower(): tool for tool in (Run, Read, Grep, Write, Edit, Sql, Smoke)}


class Toolbox:
    def __init__(self, bench: Bench, room: ProposerSession, page: int) -> None:
        self._bench = bench
        self._room = room
        self._page = page
        self._scratch = janitor.scratch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    @staticmethod
    def declarations() -> list[Tool]:
        tools = []
        for name, tool in _TOOLS.items():
            schema = tool.model_json_schema()
            fields = {
                key: {k: v for k, v in field.items() if k != "title"} for key, field in schema["properties"].items()
            }
            parameters = {"type": "object", "properties": fields, "required": schema["required"]}
            tools.append(Tool(name=name, description=inspect.getdoc(tool) or "", parameters=parameters))
        return tools

    async def use_all(self, reply: Reply) -> list[str]:
        results = []
        for call in reply.tool_calls:
            if reply.stop_reason == "length" and call is reply.tool_calls[-1]:
                result = "Error: your reply was cut off inside this call, so it was not run. Write less at a time."
            else:
                result = await self._use(call)
            self._room.record({"kind": "action", "name": call.name, "arguments": call.arguments, "result": result})
            results.append(result)
        return results

    async def _use(self, call: ToolCall) -> str:
        if call.name not in _TOOLS:
            return f"Error: there is no tool {call.name!r}. {suggest(call.name, _TOOLS)}"
        try:
            # The sandbox pages its answers, but it is not trusted to.
            return (await self._perform(call.name, _TOOLS[call.name].model_validate(call.arguments)))[: 2 * self._page]
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
            return f"Error: {'; '.join(faults)}"
        except BudgetExhaustedError as error:
            return f"Error: {error.problem} for smoke runs. Finish without them."
        except HarnessError as error:
            if self._room.gone:
                raise
            return f"Error: {error}"

    async def _perform(self, name: str, tool: Record) -> str:
        room, page = self._room, self._page
        match tool:
            case Run():
                keep = self._bench.config.sandbox.output
                arguments = {"command": ["sh", "-c", tool.command], "timeout": tool.timeout, "keep": keep, "page": page}
                done = await room.use("run", arguments, timeout=tool.timeout + 10)
                ending = f"timed out after {tool.timeout:g}s" if done.status is None else f"exit status {done.status}"
                return done.text if done.status == 0 else f"{done.text}\n[{ending}]"
            case Sql():
                return await self._fit(await self._query(tool.query))
            case Smoke():
                return await self._fit(await smoke_test(self._bench, room, tool.name, tool.episodes))
        paged = {"page": page} if isinstance(tool, Read | Grep) else {}
        return (await room.use(name, tool.model_dump() | paged)).text

    async def _fit(self, text: str) -> str:
        return text if len(text) <= self._page else await self._room.ask(str, "fit", {"text": text, "page": self._page})

    async def _query(self, query: str) -> str:
        """Against a database that has never held anything but the search side."""
        events = database.needs_events(query)
        path = Path(self._scratch.name, "with_events.duckdb" if events else "archive.duckdb")
        if not path.exists():
            audience: Audience = "proposer" if self._bench.config.proposer.evidence == "traces" else "scores"
            snapshot = Archive(self._bench.archive.layout.root)  # evaluation may go on meanwhile
            await asyncio.to_thread(build, snapshot, path, audience, events=events)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "metaharness.archive.query", str(path), str(_SQL_ROWS + 1)),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=self._scratch.name,
            env={"PYTHONPATH": ":".join([str(PACKAGE.parent), *filter(None, sys.path)]), "PYTHONUTF8": "1"},
        )
        try:
            async with asyncio.timeout(_SQL_SECONDS):
                rows, errors = await process.communicate(query.encode(errors="replace"))
        except TimeoutError:
            raise HarnessError(f"the query was stopped after {_SQL_SECONDS}s") from None
        finally:
            if process.returncode is None:
                process.kill()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_EXIT_SECONDS):
                        await process.wait()
        if process.returncode:
            raise HarnessError(errors.decode(errors="replace").strip()[-1500:] or "the query ran out of memory")
        lines = rows.decode(errors="replace").strip().split("\n")
        more = [f"[only the first {_SQL_ROWS} rows are shown]"] if len(lines) > _SQL_ROWS + 1 else []
        return "\n".join([*lines[: _SQL_ROWS + 1], *more]) if lines[1:] else "(no rows)"
