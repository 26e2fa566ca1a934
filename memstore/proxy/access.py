"""Who may call the proxy, since a request's answer can show what the memory holds.

One person's proxy asks for the store's secret, and a team's for one of the server's tokens.
"""

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from memstore.errors import Corrupt, MemstoreError
from memstore.proxy.credentials import TOKEN_HEADER
from memstore.server import tokens
from memstore.server.answers import Refusal
from memstore.server.gate import Checkpoint
from memstore.storage.disk import disk_errors, publish
from memstore.storage.log import Log
from memstore.storage.opening import PROXY_KEY
from memstore.storage.text_files import read_text

Headers = list[tuple[bytes, bytes]]

_SECRET = re.compile(r"[\w-]{22,}", re.ASCII)
_TOKEN_HEADER = TOKEN_HEADER.encode()


class Caller(NamedTuple):
    """A request that was admitted. No header that is forwarded holds what admitted it, and nor does the path."""

    path: bytes
    headers: Headers
    token: tokens.Token | None = None


def read_secret(path: Path) -> str:
    """The store's own, which is made at first use."""
    with disk_errors():
        if not path.exists():
            draft = path.with_name(f"{path.name}.{os.getpid()}")
            publish(draft, secrets.token_hex(16).encode())
            try:
                os.link(draft, path)  # fails, unlike a rename, if another proxy was first
            except FileExistsError:
                pass
            finally:
                draft.unlink()
        secret = read_text(path).strip()
    if not _SECRET.fullmatch(secret):
        raise Corrupt(f"{path} must hold 22 or more letters and digits; delete it to have a new secret made")
    return secret


def read_key(log: Log, secret: str) -> str:
    """What a conversation's marks are keyed by. It is the first proxy's secret, kept where every machine finds it."""
    with log.read() as reader:
        if key := reader.settings().get(PROXY_KEY):
            return key
    with log.write() as writer:
        writer.add_setting(PROXY_KEY, secret)
        return writer.settings()[PROXY_KEY]


def in_header(secret: str, value: str = "") -> str:
    """A header's value that admits a request. It is for a client whose URL other users can see, in a command line."""
    return f"memstore-{secret}{value}"


def admit_by_secret(secret: str, path: bytes, headers: Headers) -> Caller:
    """The secret starts the path, or a header's value."""
    first, _, rest = path[1:].partition(b"/")
    prefix = in_header(secret).encode()
    bare = [(name, value.removeprefix(prefix)) for name, value in headers if value != prefix]
    if hmac.compare_digest(first, secret.encode()):
        return Caller(b"/" + rest, bare)
    if any(hmac.compare_digest(value[: len(prefix)], prefix) for _, value in headers):
        return Caller(path, bare)
    raise Refusal("forbidden", "the URL lacks the proxy's secret; use a base URL that the proxy printed")


async def admit_by_token(checkpoint: Checkpoint, scope: Mapping[str, Any]) -> Caller:
    """The token starts the path, or has a header of its own, since `Authorization` is the provider's."""
    path, headers = scope["raw_path"], dict(scope["headers"])
    first, _, rest = path[1:].partition(b"/")
    if first.startswith(tokens.PREFIX.encode()):
        secret, path = first, b"/" + rest
    elif path == b"/metrics" and _TOKEN_HEADER not in headers:  # as Prometheus sends it
        secret = headers.get(b"authorization", b"").rpartition(b" ")[2]
    else:
        secret = headers.get(_TOKEN_HEADER, b"").strip()
    if not secret:
        raise Refusal("unauthorized", "send a token, at the start of the URL's path or as the header X-Memstore-Token")
    try:
        token = await checkpoint.token(secret.decode("latin-1"))
    except MemstoreError as error:
        raise Refusal("unavailable", "the token cannot be checked, since the store does not answer") from error
    if secret in path or secret in scope["query_string"]:
        raise Refusal("invalid_input", "the token goes only at the start of the path; the rest is sent to the provider")
    bare = [(name, value) for name, value in scope["headers"] if secret not in value]
    return Caller(path, [*bare, (_TOKEN_HEADER, secret)], token)
