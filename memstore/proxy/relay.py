"""The ASGI application: it admits a request, sends it upstream, and relays the answer as it arrives."""

import functools
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

import anyio
import httpx2
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync
from prometheus_client import CONTENT_TYPE_LATEST

from memstore.errors import InvalidInput, MemstoreError
from memstore.maintenance.status import status as status_of
from memstore.model.messages import ANTHROPIC
from memstore.model.text import describe_error, one_line
from memstore.proxy import wires
from memstore.proxy.access import Caller, Headers, admit_by_secret, admit_by_token
from memstore.proxy.bodies import MOST_BYTES, Receive, TooLarge, decoded, read_body
from memstore.proxy.credentials import KEY_IN_URL
from memstore.proxy.keeper import EndlessLookups, Exchange, Keeper
from memstore.proxy.overflow import IN_A_STREAM, is_unread_and_over
from memstore.proxy.replies import StreamReader, asking_for_compaction, read_whole
from memstore.proxy.scoring import SCORES_PATH, take_score
from memstore.proxy.turn import GROUP_HEADER, SESSION_HEADER
from memstore.proxy.wires.wire import Declined, Splice, Wire
from memstore.server.answers import Refusal
from memstore.server.gate import Checkpoint, check_group, check_health, check_rights
from memstore.server.metrics import Metrics
from memstore.server.tokens import AGENT, READER
from memstore.services import Services

Send = Callable[[dict[str, Any]], Awaitable[None]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade host expect".split()
)
_OF_THE_BODY = (b"content-length", b"content-encoding")
_CONNECT_SECONDS = 30  # nothing else is timed: the client decides how long to wait
_HEAD_START_SECONDS = 0.02  # for a request to go out, before its logging competes for the interpreter
_PASSING, _MOST_WAITS = (408, 429, 500, 502, 503, 504, 529), 2
_THREADS = 3  # more would only take the interpreter from the one that holds the store's lock
_PRINTABLE = "".join(map(chr, range(32, 127))).replace("%", "")


class Entrance:
    """Admits a request, and answers those about the proxy itself. With a `checkpoint`, only a token admits."""

    def __init__(self, relay: "Relay", services: Services, secret: str, checkpoint: Checkpoint | None) -> None:
        self._relay, self._services, self._secret, self._checkpoint = relay, services, secret, checkpoint
        self._metrics = Metrics()

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        started, route, status = time.perf_counter(), "other", 0

        async def send_noting_status(message: dict[str, Any]) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if self._checkpoint:
                headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
                self._checkpoint.check_host(headers.get(b"host", ""), headers.get(b"origin"))
            if scope["raw_path"] == b"/healthz":
                route = "health"
                await self._from_store(check_health, self._services.log)
                return await _respond(send_noting_status, 200, b"{}")
            caller = await self._admit(scope)
            if caller.path == b"/metrics":
                route = "metrics"
                return await self._send_metrics(caller, send_noting_status)
            if caller.path == SCORES_PATH:
                route = "scores"
                return await self._take_score(scope["method"], caller, receive, send_noting_status)
            route = self._relay.provider_of(caller.path) or route
            await self._relay(scope, receive, send_noting_status, caller)
        except Refusal as refusal:
            if refusal.__cause__:
                self._relay.warn(f"the store failed: {describe_error(refusal.__cause__)}")
            await _refuse(send_noting_status, refusal.status_code, refusal.detail)
        finally:
            self._metrics.observe(route, status, time.perf_counter() - started)

    async def _admit(self, scope: Mapping[str, Any]) -> Caller:
        if self._checkpoint:
            return await admit_by_token(self._checkpoint, scope)
        return admit_by_secret(self._secret, scope["raw_path"], scope["headers"])

    async def _send_metrics(self, caller: Caller, send: Send) -> None:
        if caller.token:
            check_rights(caller.token, READER, whole_store=True)
        status = await self._from_store(status_of, self._services.log, self._services.layout.root)
        await _respond(send, 200, self._metrics.render(status), CONTENT_TYPE_LATEST)

    async def _take_score(self, method: str, caller: Caller, receive: Receive, send: Send) -> None:
        if caller.token:
            check_rights(caller.token, AGENT)
        if method != "POST":
            raise Refusal("method_not_allowed", "a score is sent with POST")
        headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in caller.headers}
        try:
            content = await read_body(receive, headers)
        except TooLarge:
            raise Refusal("too_large", "a score is a few bytes of JSON") from None
        group = caller.token.group if caller.token else None
        session = {**self._relay.keeper_of(group).options.headers, **headers}.get(SESSION_HEADER)
        await self._from_store(take_score, self._services, content or b"", session, group)
        await _respond(send, 200, b"{}")

    async def _from_store(self, read: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await run_sync(read, *arguments)
        except (MemstoreError, OSError) as error:
            raise Refusal("unavailable", "the store does not answer; the proxy's log has the cause") from error


class Relay:
    """The `confined` keeper serves the tokens that have a group."""

    def __init__(
        self,
        keeper: Keeper,
        confined: Keeper,
        upstreams: Mapping[str, str],
        warn: Callable[[str], None],
        on_answered: Callable[[Exchange, httpx2.URL, Mapping[str, str]], None],
    ) -> None:
        self._keeper, self._confined, self.warn, self.on_answered = keeper, confined, warn, on_answered
        self._upstreams = {name: httpx2.URL(url) for name, url in upstreams.items()}
        self.on_a_thread = functools.partial(run_sync, limiter=anyio.CapacityLimiter(_THREADS))
        timeout, limits = httpx2.Timeout(None, connect=_CONNECT_SECONDS), httpx2.Limits(max_connections=None)
        try:
            self.client = httpx2.AsyncClient(timeout=timeout, limits=limits)
        except (ValueError, httpx2.InvalidURL):  # its text may hold a password
            raise InvalidInput("HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must be http, https or socks5 URLs") from None

    def provider_of(self, path: bytes) -> str | None:
        name = path[1:].partition(b"/")[0].decode("latin-1")
        return name if name in self._upstreams else None

    def keeper_of(self, group: str | None) -> Keeper:
        return self._keeper if group is None else self._confined

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send, caller: Caller) -> None:
        provider, slash, path = caller.path[1:].decode("latin-1").partition("/")
        if provider not in self._upstreams or {".", ".."} & {*unquote(path).replace("\\", "/").split("/")}:
            return await _refuse(send, 404, "there is no such path; use a base URL that the proxy printed")
        base = self._upstreams[provider]
        url = _joined(base, _versioned(provider, base, slash + path), scope["query_string"])
        call = _Call(self, scope["method"], url, caller, send)
        if caller.token:
            check_rights(caller.token, AGENT)
            check_group(caller.token, call.headers.get(GROUP_HEADER))
        if call.headers.get("upgrade", "").lower() == "websocket":
            return await _refuse(send, 426, "the proxy takes no WebSocket")  # Codex then falls back at once
        try:
            if await call.read(receive):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
                    await call.run(wires.route(provider, slash + path) if scope["method"] == "POST" else None, tasks)
                    tasks.cancel_scope.cancel()
        except TooLarge:
            await _refuse(send, 413, f"the request is over the proxy's limit of {MOST_BYTES >> 20} MB")


class _Call:
    """One request, and its answer."""

    def __init__(self, relay: Relay, method: str, url: httpx2.URL, caller: Caller, send: Send) -> None:
        self._relay, self._method, self._url, self._send = relay, method, url, send
        self._group, headers = caller.token.group if caller.token else None, caller.headers
        self._keeper = relay.keeper_of(self._group)
        self.headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in headers}
        if key := url.params.get("key"):  # as Gemini takes it. Only the keeper reads these headers.
            self.headers[KEY_IN_URL] = key
        self._forwarded = [one for one in _end_to_end(headers) if not one[0].startswith(b"x-memstore-")]
        self._content, self._has_started = b"", False
        self._exchange: Exchange | None = None

    async def read(self, receive: Receive) -> bool:
        content = await read_body(receive, self.headers)
        self._content = content or b""
        return content is not None

    async def run(self, route: tuple[Wire, str] | None, tasks: TaskGroup) -> None:
        try:
            content = await self._relay.on_a_thread(self._begin, *route) if route else None
            if self._exchange and self._exchange.is_ahead:
                tasks.start_soon(self._catch_up, self._exchange)
            await (self._converse(self._exchange, content) if self._exchange else self._pass_through())
        except TooLarge:
            await self._fail(413, f"the request is over the proxy's limit of {MOST_BYTES >> 20} MB")
        except InvalidInput as error:
            await self._fail(400, str(error))
        except Declined as declined:
            await _respond(self._send, declined.status, json.dumps(declined.error).encode())
        except EndlessLookups as error:  # a client would retry a 5xx, and pay for every round again
            await (self._break_off(400, str(error)) if self._has_started else self._fail(400, str(error)))
        except httpx2.HTTPError as error:
            self._relay.warn(cause := f"the call to {self._url.netloc.decode()} failed: {type(error).__name__}")
            await self._fail(502, cause)
        except Exception as error:
            self._relay.warn(cause := f"a request failed in the proxy: {describe_error(error)}")
            await self._fail(500, cause if self._group is None else "a request failed in the proxy")
        finally:
            await self._release()

    async def _catch_up(self, exchange: Exchange) -> None:
        await anyio.sleep(_HEAD_START_SECONDS)
        await self._relay.on_a_thread(self._keeper.catch_up, exchange)

    async def _release(self) -> None:
        """Before the client has the end of an answer, or its next request would find the session taken."""
        if self._exchange and not self._exchange.is_released:
            with anyio.CancelScope(shield=True):
                await self._relay.on_a_thread(self._keeper.release, self._exchange)

    def _begin(self, wire: Wire, kind: str) -> bytes | None:
        plain = decoded(self._content, self.headers.get("content-encoding", "identity").lower())
        self._exchange = self._keeper.begin(wire, kind, self.headers, plain, self._group) if plain else None
        return self._keeper.content(self._exchange) if self._exchange else None

    async def _pass_through(self) -> None:
        options, own = self._keeper.options, Headers()
        if not options.is_shadow and await self._relay.on_a_thread(is_unread_and_over, self._content, options.budget):
            path = one_line(self._url.path, 100)
            self._relay.warn(warning := f"a request to {path} is over the budget, and went as it came")
            own.append((b"x-memstore-warning", quote(warning, _PRINTABLE).encode()))
        response = await self._ask(self._forwarded, self._content)
        try:
            await self._start(response.status_code, _end_to_end(response.headers.raw) + own)
            async for piece in response.aiter_raw():
                await self._write(piece)
            await self._write(b"", is_last=True)
        finally:
            await _close(response)

    async def _converse(self, exchange: Exchange, content: bytes | None) -> None:
        """Ask again for as long as a refusal can be mended, or the model only calls the memory tools."""
        splice = exchange.turn.wire.splice(exchange.lookup_names)
        while True:
            response = await self._ask_with(content)
            content = None  # the answer may take minutes
            try:
                if not response.is_success:
                    content = await self._refused(exchange, response)
                elif exchange.turn.wire.streams(exchange.turn.body) and "json" not in response.headers.get(
                    "content-type", ""
                ):
                    content = await self._stream(exchange, response, splice)
                else:
                    content = await self._whole(exchange, response)
            finally:
                await _close(response)
                if response.is_success and content is None:
                    with anyio.CancelScope(shield=True):
                        await self._relay.on_a_thread(self._note_answered, exchange)
            if content is None:
                return

    def _note_answered(self, exchange: Exchange) -> None:
        self._keeper.count(exchange)
        self._relay.on_answered(exchange, self._url, self.headers)
        self._keeper.get_ready(exchange)

    async def _refused(self, exchange: Exchange, response: httpx2.Response) -> bytes | None:
        """This and the next two give the body to send next, or None once the client has its answer."""
        error = await response.aread()
        text = error.decode(errors="replace")
        if content := await self._relay.on_a_thread(self._keeper.mended, exchange, response.status_code, text):
            return content
        # A client retries such an error before its answer begins, but cannot once it has.
        if self._has_started and response.status_code in _PASSING and exchange.retries <= _MOST_WAITS:
            await anyio.sleep(exchange.retries)
            return self._keeper.content(exchange)
        if self._has_started:
            await self._break_off(502, f"the upstream answered {response.status_code}: {one_line(text, 500)}")
        else:
            await self._answer(exchange, response, error)
        return None

    async def _whole(self, exchange: Exchange, response: httpx2.Response) -> bytes | None:
        self._content, content = b"", await response.aread()
        if answer := read_whole(exchange.turn, content):
            if following := await self._relay.on_a_thread(self._keeper.finish, exchange, answer):
                return following
            if exchange.detour or exchange.wants_compaction:
                shown = exchange.shown or answer
                shown = asking_for_compaction(shown) if exchange.wants_compaction else shown
                content = exchange.turn.credentials.unmasked(json.dumps(exchange.turn.wire.as_answer(shown)).encode())
        await self._answer(exchange, response, content)
        return None

    async def _stream(self, exchange: Exchange, response: httpx2.Response, splice: Splice) -> bytes | None:
        """The answer is logged before its last event is sent, so that the client's next request finds it."""
        self._content, splice.ours, splice.earlier = b"", exchange.lookup_names, [*exchange.responses]
        reader, pieces = StreamReader(exchange.turn, splice, exchange.wants_compaction), response.aiter_bytes()
        if not self._has_started:
            await self._start(response.status_code, _answer_headers(exchange, response))
        following = None
        try:
            async for piece in pieces:
                await self._write(reader.feed(piece))
                if reader.is_over:
                    break
        finally:
            if answer := reader.response():
                with anyio.CancelScope(shield=True):
                    following = await self._relay.on_a_thread(self._keeper.finish, exchange, answer)
        if reader.refusal:
            following = await self._relay.on_a_thread(self._keeper.mended, exchange, IN_A_STREAM, reader.refusal)
        if following:
            return following
        await self._release()
        await self._write(reader.rest())
        async for piece in pieces:
            await self._write(piece)
        await self._write(b"", is_last=True)
        return None

    async def _break_off(self, status: int, message: str) -> None:
        """End a stream that has begun with an error, which each provider's clients raise."""
        await self._release()
        wire = self._exchange.turn.wire if self._exchange else Wire()
        await self._write(wire.error_event(status, _error(status, message)), is_last=True)

    async def _answer(self, exchange: Exchange, response: httpx2.Response, content: bytes) -> None:
        await self._release()
        length = (b"content-length", b"%d" % len(content))
        await self._start(response.status_code, [*_answer_headers(exchange, response), length])
        await self._write(content, is_last=True)

    async def _ask_with(self, content: bytes | None) -> httpx2.Response:
        """With None, the caller's own body."""
        dropped = (b"accept-encoding", *(() if content is None else _OF_THE_BODY))
        headers = [one for one in self._forwarded if one[0] not in dropped] + [(b"accept-encoding", b"identity")]
        return await self._ask(headers, self._content if content is None else content)

    async def _ask(self, headers: Headers, content: bytes) -> httpx2.Response:
        client = self._relay.client
        timeout = {"timeout": client.timeout.as_dict()}
        # Not the client's own `build_request`, which would add its headers and other callers' cookies.
        request = httpx2.Request(self._method, self._url, headers=headers, content=content, extensions=timeout)
        return await client.send(request, stream=True)

    async def _start(self, status: int, headers: Headers) -> None:
        self._has_started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, content: bytes, is_last: bool = False) -> None:
        if content or is_last:
            await self._send({"type": "http.response.body", "body": content, "more_body": not is_last})

    async def _fail(self, status: int, message: str) -> None:
        """An answer that has begun is left unfinished, so that the client sees it break too."""
        await self._release()
        if not self._has_started:
            await _refuse(self._send, status, message)


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    await receive()
    scope.cancel()


async def _close(response: httpx2.Response) -> None:
    with anyio.CancelScope(shield=True):
        await response.aclose()


async def _refuse(send: Send, status: int, message: str) -> None:
    """In a shape that every provider's clients read."""
    await _respond(send, status, json.dumps(_error(status, message)).encode())


async def _respond(send: Send, status: int, content: bytes, media_type: str = "application/json") -> None:
    headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})


def _error(status: int, message: str) -> dict[str, Any]:
    kind = "api_error" if status >= 500 else "request_too_large" if status == 413 else "invalid_request_error"
    return {"type": "error", "error": {"type": kind, "message": f"memstore: {message}"}}


def _versioned(provider: str, base: httpx2.URL, path: str) -> str:
    """Anthropic's SDKs put the API's version in the path, and Vercel's takes it to end the base URL."""
    if provider != ANTHROPIC:
        return path
    if base.path.rstrip("/").endswith("/v1"):
        return path.removeprefix("/v1") if path.startswith("/v1/") else path
    return f"/v1{path}" if path.startswith("/messages") else path


def _joined(base: httpx2.URL, path: str, query: bytes) -> httpx2.URL:
    start, _, own_query = base.raw_path.partition(b"?")
    query = b"&".join(filter(None, [own_query, query]))
    return base.copy_with(raw_path=(start.rstrip(b"/") + path.encode("latin-1") or b"/") + (query and b"?" + query))


def _end_to_end(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _HOP_BY_HOP]


def _answer_headers(exchange: Exchange, response: httpx2.Response) -> Headers:
    own = {b"x-memstore-session": exchange.place and exchange.session, b"x-memstore-warning": exchange.warning}
    headers = [one for one in _end_to_end(response.headers.raw) if one[0] not in _OF_THE_BODY]
    return headers + [(name, quote(text.strip(), _PRINTABLE).encode()) for name, text in own.items() if text]
