"""Reading a request's body, within the limit."""

import gzip
import io
import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import zstandard

MOST_BYTES = 64 * 2**20

Receive = Callable[[], Awaitable[Mapping[str, Any]]]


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
