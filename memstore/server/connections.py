"""Opening a port, and dropping the connections whose request does not arrive. The proxy uses this too."""

import asyncio
import os
import socket
import sys
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from memstore.errors import Unavailable

KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so they close it first
_DESCRIPTORS = 10_240  # the most that macOS allows by default
REQUEST_SECONDS = 10.0
_BYTES_A_SECOND = 32 * 1024  # of a body, which earn it more time
_MOST_HEADER_BYTES = 1024 * 1024


def allow_more_connections() -> None:
    """A process may start with as few as 256 descriptors, which idle connections would soon take."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _DESCRIPTORS if most == resource.RLIM_INFINITY else min(most, _DESCRIPTORS)
        if 0 <= allowed < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def listen(host: str, port: int, options: str = "--host or --port") -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise Unavailable(f"cannot listen on {host} port {port}: {cause}; choose another {options}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def config_for(app: Any, drain_seconds: int, **options: Any) -> uvicorn.Config:
    """It logs no URL, which may hold a secret, and trusts no forwarding header."""
    return uvicorn.Config(
        app,
        http=TimedProtocol,
        lifespan="off",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
        **options,
    )


def origin_of(listener: socket.socket) -> str:
    """The URL by which this machine can call it."""
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


class TimedProtocol(HttpToolsProtocol):
    """Gives each request a deadline. Uvicorn times only the silence after an answer."""

    _timer: asyncio.TimerHandle | None = None
    _unparsed = 0  # bytes since the last whole request or piece of a body
    _earned = 0.0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect(REQUEST_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._expect_nothing()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._expect(REQUEST_SECONDS)  # blank lines begin no request, but they end uvicorn's own timeout
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > _MOST_HEADER_BYTES:
            self.transport.abort()

    def on_message_begin(self) -> None:
        self._expect(REQUEST_SECONDS)
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if not self.cycle.response_complete:  # the rest of a request that was refused earns nothing
            self._earned += len(body) / _BYTES_A_SECOND
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed, self._earned = 0, 0.0
        if not self.cycle.response_complete:  # or uvicorn would start no timeout for the silence that follows
            self._expect_nothing()
        super().on_message_complete()

    def _expect(self, seconds: float) -> None:
        self._timer = self._timer or self.loop.call_later(seconds, self._expire)

    def _expect_nothing(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self._timer, earned, self._earned = None, self._earned, 0.0
        is_answering = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        if is_answering or self.flow.read_paused:  # the delay is the server's own
            earned += REQUEST_SECONDS
        if earned >= REQUEST_SECONDS / 10:
            self._expect(earned)
        else:
            self.transport.close()
