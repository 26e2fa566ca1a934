"""The secret that a client needs, since a request's answer can show what the memory holds."""

import hmac
import os
import re
import secrets
from pathlib import Path

from memstore.errors import Corrupt
from memstore.storage.disk import disk_errors, publish
from memstore.storage.text_files import read_text

Headers = list[tuple[bytes, bytes]]

_SECRET = re.compile(r"[\w-]{22,}", re.ASCII)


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


def in_header(secret: str, value: str = "") -> str:
    """A header's value that admits a request. It is for a client whose URL other users can see, in a command line."""
    return f"memstore-{secret}{value}"


def admit(secret: str, path: bytes, headers: Headers) -> tuple[bytes, Headers] | None:
    """The path and the headers without the secret, or None if neither holds it."""
    first, _, rest = path[1:].partition(b"/")
    prefix = in_header(secret).encode()
    bare = [(name, value.removeprefix(prefix)) for name, value in headers if value != prefix]
    if hmac.compare_digest(first, secret.encode()):
        return b"/" + rest, bare
    return (path, bare) if any(hmac.compare_digest(value[: len(prefix)], prefix) for _, value in headers) else None
