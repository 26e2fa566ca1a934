"""Reading a request's body within the limit, and sending an answer of the proxy's own."""

import gzip
import io
import json
import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import zstandard

MOST_BYTES = 64 * 2**20

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]


class TooLarge(Exception):
    pass


async def read_body(receive: Receive, headers: Mapping[str, str]) -> bytes | None:
    """None if the client left."""
    if int(headers.get("content-length", 0)) > MOST_BYTES:
        raise TooLarge
    body = io.BytesIO()  # which gives up its buffer with no copy, where joining pieces would hold it all twice
    while (message := await receive())["type"] == "http.request":
        body.write(message.get("body", b""))
        if body.tell() > MOST_BYTES:
            raise TooLarge
        if not message.get("more_body"):
            return body.getvalue()
    return None


def decoded(content: bytes, encoding: str) -> bytes | None:
    """None for a body that cannot be read. Codex sends zstd."""
    try:
        if encoding == "zstd":
            content = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True).read(MOST_BYTES + 1)
        elif encoding == "gzip":
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
        elif encoding != "identity":
            return None
    except (zstandard.ZstdError, zlib.error, OSError, EOFError):
        return None
    if len(content) > MOST_BYTES:
        raise TooLarge
    return content


async def refuse(send: Send, status: int, message: str) -> None:
    """In a shape that every provider's clients read."""
    await respond(send, status, json.dumps(error_of(status, message)).encode())


async def respond(send: Send, status: int, content: bytes, media_type: str = "application/json") -> None:
    headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})


def error_of(status: int, message: str) -> dict[str, Any]:
    kind = "api_error" if status >= 500 else "request_too_large" if status == 413 else "invalid_request_error"
    return {"type": "error", "error": {"type": kind, "message": f"memstore: {message}"}}
