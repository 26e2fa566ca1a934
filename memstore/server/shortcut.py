"""The two routes of an agent's every step, without FastAPI's routing and dependencies, which cost more than an append.

Only a small and valid body takes this way. FastAPI gets any other, so it alone says what is wrong with one.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memstore.errors import MemstoreError
from memstore.server import bodies
from memstore.server.access import Caller, caller_of
from memstore.server.answers import Refusal, explain
from memstore.server.routes import contexts, logging
from memstore.server.tokens import AGENT, READER


class _Route(NamedTuple):
    name: str  # in the metrics
    shape: type[bodies.Body]
    role: str
    answer: Callable[[Any, Caller, Request], Awaitable[Response]]


_ROUTES = {
    "/v1/events": _Route("log", bodies.OneEvent, AGENT, logging.log),
    "/v1/context": _Route("context", bodies.ContextRequest, READER, lambda *given: contexts.context(*given[:2])),
}


class Shortcut:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, route = Request(scope, receive), _ROUTES.get(scope["path"])
        if not (route and scope["method"] == "POST" and _is_small(request)):
            return await self._app(scope, receive, send)
        try:
            content = await request.body()
            body = route.shape.model_validate(json.loads(content))
        except ClientDisconnect:
            return
        except (ValueError, RecursionError):
            return await self._app(scope, _again(content), send)
        scope["route"] = route
        try:
            response = await route.answer(body, caller_of(request, route.role), request)
        except (MemstoreError, Refusal) as error:
            response = await explain(request, error)
        await response(scope, receive, send)


def _is_small(request: Request) -> bool:
    return 0 < int(request.headers.get("content-length", 0)) <= bodies.QUICK_BYTES


def _again(content: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": content}

    return receive
