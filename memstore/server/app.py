"""The server: the gate in front of the routes and the page, on a port until it is told to stop."""

import signal
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

from memstore.errors import MemstoreError
from memstore.model.tokens import encoding
from memstore.recording.commits import GroupCommit
from memstore.server.answers import explain
from memstore.server.bodies import explain_invalid
from memstore.server.connections import allow_more_connections, config_for, listen, origin_of
from memstore.server.gate import Gate
from memstore.server.limits import Limits
from memstore.server.metrics import Metrics
from memstore.server.routes import contexts, logging, notes, queries, records, upkeep
from memstore.server.shapes import Error
from memstore.server.shortcut import Shortcut
from memstore.services import Services

_STATIC = Path(__file__).with_name("static")
# Spelled out, since Windows' own table can call a script plain text, which browsers then refuse.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
_GRACE_SECONDS = 20


def _create_app(services: Services, hosts: Iterable[str], limits: Limits) -> FastAPI:
    """`hosts` are the names, besides localhost, by which the server may be called."""
    app = FastAPI(
        title="memstore",
        version="1",
        description="Memory for long agent runs. Send a token as `Authorization: Bearer TOKEN`.",
        docs_url=None,  # these pages fetch scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={status: {"model": Error, "description": "An error"} for status in ("4XX", "5XX")},
        exception_handlers={MemstoreError: explain, HTTPException: explain, RequestValidationError: explain_invalid},
    )
    app.state.services, app.state.limits, app.state.metrics = services, limits, Metrics()
    app.state.commits = GroupCommit(services.recorder)
    app.add_middleware(Shortcut)
    app.add_middleware(Gate, services.log, hosts, limits, app.state.metrics)
    for module in (logging, contexts, notes, records, queries, upkeep):
        app.include_router(module.router)

    @app.get("/", include_in_schema=False)
    @app.get("/static/{name}", include_in_schema=False)
    async def page(name: str = "index.html") -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix])

    return app


class Server:
    """The port is bound at once, so requests queue until `run` takes them."""

    def __init__(self, services: Services, host: str, port: int, allowed_hosts: Iterable[str], limits: Limits) -> None:
        self._socket = listen(host, port)
        self._app = _create_app(services, allowed_hosts, limits)
        self._server = uvicorn.Server(config_for(self._app, _GRACE_SECONDS, log_level="warning"))

    @property
    def url(self) -> str:
        return origin_of(self._socket)

    def stop_on_signals(self) -> None:
        # Uvicorn raises a signal again once it has stopped, which would end the process before the store closes.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())

    def run(self) -> None:
        """Answer requests until `stop`, then finish those under way."""
        encoding()  # now, or each of the first requests would load its own copy
        allow_more_connections()
        with self._socket, closing(self._app.state.commits):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
