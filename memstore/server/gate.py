"""What every request passes before it is routed or its body is read: Host, Origin, token and size."""

import ipaddress
import logging
import time
from collections.abc import Iterable
from functools import lru_cache

from cachetools import TTLCache
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memstore.errors import MemstoreError
from memstore.server import tokens
from memstore.server.answers import Refusal, explain, failure
from memstore.server.limits import Limits
from memstore.server.metrics import Metrics
from memstore.storage.log import Log

_RECHECK_SECONDS = 0.9  # so that a revoked token stops working within a second
_TOKENS_KEPT = 10_000

_OPEN_PATHS = frozenset({"/", "/healthz", "/openapi.json"})  # with /static/, these hold nothing from the store
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
)


class Checkpoint:
    """Who may call a store over the network. The proxy asks here too. Each check raises a `Refusal`."""

    def __init__(self, log: Log, hosts: Iterable[str]) -> None:
        self._log, self._hosts = log, frozenset(map(_host_name, hosts))
        self._checked = TTLCache[str, tokens.Token](_TOKENS_KEPT, _RECHECK_SECONDS)  # by hash

    def check_host(self, host: str, origin: str | None) -> None:
        # Another site can point its own name at this server, but it cannot make a browser send an address instead.
        name = _host_name(host)
        if name != "localhost" and name not in self._hosts and not _is_address(name):
            raise Refusal("bad_host", f"the host {name!r:.100} is not allowed; start the server with --allow-host")
        if origin is not None:
            site = origin.partition("://")[2]
            # A proxy may rewrite Host, so a named host is a good origin too.
            if site.lower() != host.lower() and _host_name(site) not in self._hosts:
                raise Refusal("bad_origin", f"a page from {origin!r:.100} may not call this server")

    async def token(self, secret: str) -> tokens.Token:
        hashed = tokens.hash_of(secret.strip())
        if token := self._checked.get(hashed):
            return token
        token = await run_in_threadpool(tokens.find, self._log, hashed)
        if token is None:
            raise Refusal("unauthorized", "the token is unknown or has been revoked")
        self._checked[hashed] = token
        return token


def check_rights(token: tokens.Token, role: str, whole_store: bool = False) -> None:
    if not token.is_at_least(role):
        raise Refusal("forbidden", f"this needs the {role} role, and the token has the {token.role} role")
    if whole_store and token.group is not None:
        raise Refusal("forbidden", "this covers the whole store, and the token is confined to a group")


def check_group(token: tokens.Token, asked: str | None) -> None:
    if token.group is not None and asked not in (None, token.group):
        raise Refusal("forbidden", f"this token is confined to the group {token.group!r}")


def check_health(log: Log) -> None:
    """Raises unless the log can be read."""
    with log.read() as reader:
        reader.last_position()


class Gate:
    def __init__(self, app: ASGIApp, log: Log, hosts: Iterable[str], limits: Limits, metrics: Metrics) -> None:
        self._app, self._checkpoint, self._limits, self._metrics = app, Checkpoint(log, hosts), limits, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._admit(scope)
            await self._app(scope, self._limited(receive), send_with_headers)
        except Refusal as refusal:
            await (await explain(Request(scope), refusal))(scope, receive, send_with_headers)
        except Exception as error:
            logging.getLogger("memstore.server").exception("%s %r failed", scope["method"], scope["path"])
            if not status:
                code = "unavailable" if isinstance(error, MemstoreError) else "internal"
                await failure(code, "the server failed; its log has the cause")(scope, receive, send_with_headers)
        finally:
            self._metrics.observe(getattr(scope.get("route"), "name", "other"), status, time.perf_counter() - started)

    async def _admit(self, scope: Scope) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        self._checkpoint.check_host(headers.get(b"host", ""), headers.get(b"origin"))
        if scope["path"] not in _OPEN_PATHS and not scope["path"].startswith("/static/"):
            scope.setdefault("state", {})["token"] = await self._token(headers.get(b"authorization", ""))
        self._check_size(int(headers.get(b"content-length", 0)))
        # Every body is JSON, whatever `curl -d` calls it. A form on another site cannot send the token.
        others = (header for header in scope["headers"] if header[0] != b"content-type")
        scope["headers"] = [*others, (b"content-type", b"application/json")]

    async def _token(self, authorization: str) -> tokens.Token:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal("unauthorized", "send a token, as the header Authorization: Bearer TOKEN")
        return await self._checkpoint.token(secret)

    def _limited(self, receive: Receive) -> Receive:
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return receive_within_limit

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_mb * 2**20:
            raise Refusal("too_large", f"the body is over {self._limits.body_mb} MB; split it or raise --max-body-mb")


def _host_name(host: str) -> str:
    name, _, port = host.lower().rpartition(":")
    return name if name and port.isdecimal() else host.lower()


@lru_cache(maxsize=64)
def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True
