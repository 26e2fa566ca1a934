"""Sending an admitted request upstream, and relaying the answer as it arrives."""

import asyncio
import functools
import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import anyio
import httpx2

from memstore.errors import InvalidInput
from memstore.model.text import describe_error, one_line
from memstore.proxy import wires
from memstore.proxy.access import Caller, Headers
from memstore.proxy.bodies import MOST_BYTES, Receive, Send, TooLarge, decoded, error_of, read_body, refuse, respond
from memstore.proxy.budgets import is_unread_and_over
from memstore.proxy.exchange import Exchange
from memstore.proxy.keeper import EndlessLookups, Keeper
from memstore.proxy.overflow import IN_A_STREAM
from memstore.proxy.replies import StreamReader, asking_for_compaction, read_whole
from memstore.proxy.turn import GROUP_HEADER
from memstore.proxy.wires.wire import Declined, Splice, Wire
from memstore.server.gate import check_group, check_rights
from memstore.server.tokens import AGENT

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade host expect".split()
)
_OF_THE_BODY = (b"content-length", b"content-encoding")
_CONNECT_SECONDS = 30  # nothing else is timed: the client decides how long to wait
_HEAD_START_SECONDS = 0.02  # for a request to go out, before its logging competes for the interpreter
_PASSING, _MOST_WAITS = (408, 429, 500, 502, 503, 504, 529), 2
_THREADS = 3  # more would only take the interpreter from the one that holds the store's lock
_LARGE_BYTES, _UPLOAD_SECONDS = 256 * 1024, 1  # of a body that waits in line, and the longest that it holds it up
_PRINTABLE = "".join(map(chr, range(32, 127))).replace("%", "")


T = TypeVar("T")


class _Route(NamedTuple):
    url: httpx2.URL
    api: tuple[Wire, str] | None  # and the kind of request, if it may hold a conversation
    keys: dict[str, str]  # of the query. Only the keeper reads them, among the headers.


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
        self.threads, self._route = ThreadPoolExecutor(_THREADS, "proxy"), functools.lru_cache(self._find_route)
        self._jobs, self._line = 0, asyncio.Lock()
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

    async def on_a_thread(self, work: Callable[..., T], *arguments: object) -> T:
        """It is done, and waited for, even if the client has hung up."""
        self._jobs += 1
        job = asyncio.get_running_loop().run_in_executor(self.threads, work, *arguments)
        with anyio.CancelScope(shield=True):
            try:
                await job
            finally:
                self._jobs -= 1
        return job.result()

    async def read_body(self, receive: Receive, headers: Mapping[str, str]) -> bytes | None:
        """While no thread is free, large bodies wait in their sockets, and not in memory."""
        if self._jobs < _THREADS or int(headers.get("content-length", 0)) < _LARGE_BYTES:
            return await read_body(receive, headers)
        async with self._line:
            await self.on_a_thread(lambda: None)
            reading = asyncio.create_task(read_body(receive, headers))
            await asyncio.wait([reading], timeout=_UPLOAD_SECONDS)
        return await reading

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send, caller: Caller) -> None:
        if not (route := self._route(scope["method"], caller.path, scope["query_string"])):
            return await refuse(send, 404, "there is no such path; use a base URL that the proxy printed")
        call = _Call(self, scope["method"], route, caller, send)
        if caller.token:
            check_rights(caller.token, AGENT)
            check_group(caller.token, call.headers.get(GROUP_HEADER))
        if call.headers.get("upgrade", "").lower() == "websocket":
            return await refuse(send, 426, "the proxy takes no WebSocket")  # Codex then falls back at once
        try:
            if await call.read(receive):
                with anyio.CancelScope() as hang_up:
                    watching = asyncio.create_task(_cancel_on_hang_up(receive, hang_up))
                    try:
                        await call.run(route.api)
                    finally:
                        watching.cancel()
        except TooLarge:
            await refuse(send, 413, f"the request is over the proxy's limit of {MOST_BYTES >> 20} MB")

    def _find_route(self, method: str, given: bytes, query: bytes) -> _Route | None:
        provider, slash, rest = given[1:].decode("latin-1").partition("/")
        if provider not in self._upstreams or {".", ".."} & {*unquote(rest).replace("\\", "/").split("/")}:
            return None
        base, path = self._upstreams[provider], slash + rest
        url = _joined(base, wires.BY_PROVIDER.get(provider, Wire).path_under(base.path, path), query)
        keys = {f"?{name}": key for name, key in url.params.items() if key and f"?{name}" in wires.KEY_FIELDS}
        return _Route(url, wires.route(provider, path) if method == "POST" else None, keys)


class _Call:
    """One request, and its answer."""

    def __init__(self, relay: Relay, method: str, route: _Route, caller: Caller, send: Send) -> None:
        self._relay, self._method, self._url, self._send = relay, method, route.url, send
        self._group, headers = caller.token.group if caller.token else None, caller.headers
        self._keeper = relay.keeper_of(self._group)
        self.headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in headers} | route.keys
        self._forwarded = [one for one in _end_to_end(headers) if not one[0].startswith(b"x-memstore-")]
        self._content, self._has_started = b"", False
        self._exchange: Exchange | None = None
        self._catching_up: asyncio.TimerHandle | None = None

    async def read(self, receive: Receive) -> bool:
        content = await self._relay.read_body(receive, self.headers)
        self._content = content or b""
        return content is not None

    async def run(self, api: tuple[Wire, str] | None) -> None:
        try:
            content = await self._relay.on_a_thread(self._begin, *api) if api else None
            if self._exchange and self._exchange.is_ahead:
                catch_up = functools.partial(self._relay.threads.submit, self._keeper.catch_up, self._exchange)
                self._catching_up = asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, catch_up)
            await (self._converse(self._exchange, content) if self._exchange else self._pass_through())
        except TooLarge:
            await self._fail(413, f"the request is over the proxy's limit of {MOST_BYTES >> 20} MB")
        except InvalidInput as error:
            await self._fail(400, str(error))
        except Declined as declined:
            await respond(self._send, declined.status, json.dumps(declined.error).encode())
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

    async def _release(self) -> None:
        """Before the client has the end of an answer, or its next request would find the session taken."""
        if self._catching_up:
            self._catching_up.cancel()
        if self._exchange and not self._exchange.is_released:
            await self._relay.on_a_thread(self._keeper.release, self._exchange)

    def _begin(self, wire: Wire, kind: str) -> bytes | None:
        plain = decoded(self._content, self.headers.get("content-encoding", "identity").lower())
        self._exchange = self._keeper.begin(wire, kind, self.headers, plain, self._group) if plain else None
        content = self._keeper.content(self._exchange) if self._exchange else None
        if content:
            self._content = b""  # the caller's own will not be sent
        return content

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
                    await self._relay.on_a_thread(self._note_answered, exchange)
            if content is None:
                return

    def _note_answered(self, exchange: Exchange) -> None:
        self._keeper.get_ready(exchange)
        self._keeper.count(exchange)
        self._relay.on_answered(exchange, self._url, self.headers)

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
        await self._write(wire.error_event(status, error_of(status, message)), is_last=True)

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
            await refuse(self._send, status, message)


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    await receive()
    scope.cancel()


async def _close(response: httpx2.Response) -> None:
    with anyio.CancelScope(shield=True):
        await response.aclose()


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
