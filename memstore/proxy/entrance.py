"""The ASGI application. It admits a request, and answers those about the proxy itself: health, metrics and scores."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from anyio.to_thread import run_sync
from prometheus_client import CONTENT_TYPE_LATEST

from memstore.errors import InvalidInput, MemstoreError
from memstore.maintenance.status import status as status_of
from memstore.model.checks import check_name
from memstore.model.text import describe_error
from memstore.proxy.access import Caller, admit_by_secret, admit_by_token
from memstore.proxy.bodies import Receive, Send, TooLarge, read_body, refuse, respond
from memstore.proxy.relay import Relay
from memstore.proxy.turn import SESSION_HEADER
from memstore.recording.measures import score
from memstore.recording.recorder import Target
from memstore.server.answers import Refusal
from memstore.server.gate import Checkpoint, check_health, check_rights
from memstore.server.metrics import Metrics
from memstore.server.tokens import AGENT, READER
from memstore.services import Services
from memstore.storage.queries.sessions import SessionRow

_SCORES_PATH = b"/v1/scores"  # as on the server


class Entrance:
    """With a `checkpoint`, only a token admits."""

    def __init__(self, relay: Relay, services: Services, secret: str, checkpoint: Checkpoint | None) -> None:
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
                return await respond(send_noting_status, 200, b"{}")
            caller = await self._admit(scope)
            if caller.path == b"/metrics":
                route = "metrics"
                return await self._send_metrics(caller, send_noting_status)
            if caller.path == _SCORES_PATH:
                route = "scores"
                return await self._take_score(scope["method"], caller, receive, send_noting_status)
            route = self._relay.provider_of(caller.path) or route
            await self._relay(scope, receive, send_noting_status, caller)
        except Refusal as refusal:
            if refusal.__cause__:
                self._relay.warn(f"the store failed: {describe_error(refusal.__cause__)}")
            await refuse(send_noting_status, refusal.status_code, refusal.detail)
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
        await respond(send, 200, self._metrics.render(status), CONTENT_TYPE_LATEST)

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
        await self._from_store(_record_score, self._services, content or b"", session, group)
        await respond(send, 200, b"{}")

    async def _from_store(self, read: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await run_sync(read, *arguments)
        except (MemstoreError, OSError) as error:
            raise Refusal("unavailable", "the store does not answer; the proxy's log has the cause") from error


def _record_score(services: Services, content: bytes, usual_session: str | None, tokens_group: str | None) -> None:
    """Raises `Refusal`. To a token with a group, the sessions of other groups do not exist."""
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict) or body.keys() - {"session"} != {"name", "value"}:
        raise Refusal("invalid_input", 'send JSON such as {"session": "run-1", "name": "passed", "value": 1}')
    try:
        name = check_name(body.get("session", usual_session), "the session, in the body or X-Memstore-Session,")
        with services.log.read() as reader:
            names = [name] if tokens_group is None else [f"{tokens_group}/{name}", name]  # as a request's is filed
            row = next((row for row in map(reader.session, names) if row and _may_score(tokens_group, row)), None)
        if row is None:
            raise Refusal("not_found", f"there is no session {name!r}; each answer's X-Memstore-Session names its own")
        score(services.recorder, Target(row.name, row.group_name), body["name"], body["value"])
    except InvalidInput as error:
        raise Refusal("invalid_input", str(error)) from None


def _may_score(tokens_group: str | None, row: SessionRow) -> bool:
    """A token's group takes in those that --group-from makes of its users."""
    return tokens_group in (None, row.group_name) or (row.group_name or "").startswith(f"{tokens_group}/user=")
