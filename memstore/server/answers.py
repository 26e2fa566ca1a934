"""Answers as JSON, and every error as a stable code with its cause. The proxy uses this too, without FastAPI."""

import json
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from memstore import errors
from memstore.model.public_fields import plain
from memstore.model.text import one_line, well_formed

STATUSES = {
    "invalid_input": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "bad_host": 403,
    "bad_origin": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "too_large": 413,
    "budget_too_small": 422,
    "limit_exceeded": 422,
    "corrupt": 500,
    "internal": 500,
    "unavailable": 503,
}
_CODES: dict[type, str] = {
    errors.InvalidInput: "invalid_input",
    errors.NotFound: "not_found",
    errors.BudgetTooSmall: "budget_too_small",
    errors.LimitExceeded: "limit_exceeded",
    errors.Unavailable: "unavailable",
    errors.Corrupt: "corrupt",
}

# Escaping all but ASCII returns lone surrogates as they were logged.
_encode = json.JSONEncoder(default=plain, separators=(",", ":"), check_circular=False).encode


class Refusal(HTTPException):
    """An error of the server's own. FastAPI lets only an HTTPException out of reading a body."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(STATUSES[code], message, {"WWW-Authenticate": "Bearer"} if code == "unauthorized" else None)
        self.code = code


def answer(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(value), status, headers, "application/json")


def failure(code: str, message: str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    return answer({"error": {"code": code, "message": well_formed(message), **more}}, STATUSES[code], headers)


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return failure(error.code, error.detail, error.headers)
    if isinstance(error, HTTPException):
        if error.status_code in (404, 405):
            message = f"there is no route {request.method} {request.scope['path']:.100}; /openapi.json lists them"
            return failure("not_found" if error.status_code == 404 else "method_not_allowed", message, error.headers)
        return failure("invalid_input", f"the body cannot be read as JSON: {one_line(str(error.__cause__), 200)}")
    code = next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), "internal")
    if isinstance(error, errors.BudgetTooSmall):
        return failure(code, str(error), minimum=error.minimum)
    token = getattr(request.state, "token", None)
    if STATUSES[code] >= 500 and (token is None or token.group is not None):
        return failure(code, "the store cannot answer; a token that is not confined to a group is told why")
    return failure(code, str(error))
