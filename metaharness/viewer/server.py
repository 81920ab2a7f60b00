"""Serves the viewer's pages on loopback. Nothing that a browser can ask for writes anything."""

import asyncio
import errno
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from metaharness.core import janitor
from metaharness.core.errors import MetaharnessError, UserError
from metaharness.core.interrupts import in_thread
from metaharness.core.resources import PACKAGE
from metaharness.project.state import Project
from metaharness.report.pages import render
from metaharness.report.views import Row
from metaharness.viewer import pages, querying, runs
from metaharness.viewer.mirror import Mirror
from metaharness.viewer.snapshot import Watcher

_USUAL_PORTS = range(8642, 8662)
_LONGEST_ADDRESS = 100_000  # a query is in it
# Another site can point a name of its own at loopback, and only this header tells. A tunnel may change the port.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PAGES: list[tuple[str, str, str, Callable[[pages.Visit], Row]]] = [  # address, section, template, content
    ("/", "", "home", pages.home),
    ("/candidates", "candidates", "candidates", pages.candidates),
    ("/candidates/{candidate}", "candidates", "candidate", pages.candidate),
    ("/candidates/{candidate}/{episode}", "candidates", "trace", pages.trace),
    ("/candidates/{candidate}/{episode}/playback", "candidates", "playback", pages.playback),
    ("/source/{candidate}", "candidates", "source", pages.source),
    ("/compare", "compare", "compare", pages.compare),
    ("/iterations", "iterations", "iterations", pages.iterations),
    ("/iterations/{number}", "iterations", "iteration", pages.iteration),
    ("/imported", "iterations", "trace", pages.imported),
    ("/runs", "runs", "runs", runs.listing),
    ("/runs/{run}", "runs", "run", runs.trace),
    ("/runs/{run}/playback", "runs", "playback", runs.playback),
]
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class _Viewer:
    def __init__(self, project: Project, scratch: Path) -> None:
        self._project = project
        self._mirror = Mirror(project.layout, scratch)
        self._watcher = Watcher(project)
        self._reading = asyncio.Lock()  # an archive's caches are for one thread at a time
        self._querying = asyncio.Lock()

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        for address, section, name, content in _PAGES:
            application.router.add_get(address, partial(self._page, section, name, content))
        for address, handler in (
            ("/sql", self._sql),
            ("/version", self._version),
            ("/{script:(?:live|playback)[.]js}", self._script),
        ):
            application.router.add_get(address, handler)
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if not _OUR_HOST.fullmatch(request.headers.get("Host", "")):
            response: web.StreamResponse = web.Response(status=403, text="The viewer answers only as localhost.")
        elif is_foreign and (request.path == "/sql" or request.headers.get("Sec-Fetch-Dest") != "document"):
            response = web.Response(status=403, text="Another site may not ask for this. Type the address in.")
        else:
            try:
                response = await handler(request)
            except web.HTTPNotFound:
                response = self._html("problem", {"problem": "There is no such page."}, 404)
            except (MetaharnessError, OSError) as error:
                response = self._html("problem", {"problem": str(error)}, 404 if isinstance(error, UserError) else 500)
        response.headers.update(_HEADERS)
        return response

    def _html(self, name: str, values: Row, status: int = 200) -> web.Response:
        frame = {"project": self._project.root.name, "state": self._watcher.state, "section": None, "live": False}
        page = render(
            f"pages/{name}.html", **frame | {"version": "", "has_runs": self._project.layout.runs.exists()} | values
        )
        return web.Response(status=status, text=page, content_type="text/html")

    async def _page(
        self, section: str, name: str, content: Callable[[pages.Visit], Row], request: web.Request
    ) -> web.Response:
        snapshot = await self._watcher.latest()
        visit, frame = pages.Visit(snapshot, {**request.query, **request.match_info}), {"section": section}
        async with self._reading:
            return await in_thread(lambda: self._html(name, content(visit) | frame | {"version": snapshot.version}))

    async def _sql(self, request: web.Request) -> web.Response:
        async with self._querying:
            shown = await in_thread(partial(querying.sql, self._mirror, request.query.get("q", "")))
        return self._html("sql", shown | {"section": "sql"})

    async def _version(self, request: web.Request) -> web.Response:
        return web.json_response({"version": (await self._watcher.latest()).version, "state": self._watcher.state})

    async def _script(self, request: web.Request) -> web.Response:
        script = PACKAGE / "templates/pages" / request.match_info["script"]
        return web.Response(text=script.read_text(), content_type="text/javascript")

    async def run(self, listener: socket.socket, ready: Callable[[str], None]) -> None:
        runner = web.AppRunner(self.application(), access_log=None, max_line_size=_LONGEST_ADDRESS)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        ready(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        with suppress(MetaharnessError, OSError):  # the first page says what is wrong
            await self._watcher.latest()
        await asyncio.Event().wait()


def _listen(port: int | None) -> socket.socket:
    for number in (*_USUAL_PORTS, 0) if port is None else (port,):
        try:
            return socket.create_server(("127.0.0.1", number))
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise UserError(f"port {port} is in use, or not allowed", "Name another with --port, or leave that out.")


def serve(project: Project, port: int | None, ready: Callable[[str], None]) -> None:
    """Until it is interrupted. `ready` is told the address."""
    project.layout.check_format()
    with _listen(port) as listener, janitor.scratch() as scratch:
        asyncio.run(_Viewer(project, Path(scratch)).run(listener, ready))
