"""The caller's API key, which is forwarded and never stored."""

import base64
import hashlib
import re
from collections.abc import Mapping

from memstore.proxy.wires import KEY_FIELDS

TOKEN_HEADER = "x-memstore-token"

_REAL_KEY = re.compile(r"[\w.~+/=-]{20,}", re.ASCII)  # local servers are given words such as "test"


class Credentials:
    """An agent that prints its environment puts the key in its history. There it is swapped for a stand-in while
    memstore holds it, and back on the way to the model."""

    def __init__(self, headers: Mapping[str, str], secret: str) -> None:
        keys = [headers[name].rpartition(" ")[2] for name in KEY_FIELDS if name in headers]
        self.digest = hashlib.blake2b("\n".join([secret, *keys]).encode()).digest()
        keys.append(headers.get(TOKEN_HEADER, ""))  # not in the digest, so that a conversation outlasts its token
        self._stand_ins = {key.encode(): _stand_in(key, secret) for key in keys if _REAL_KEY.fullmatch(key)}

    def masked(self, content: bytes) -> bytes:
        for key, stand_in in self._stand_ins.items():
            content = content.replace(key, stand_in)
        return content

    def unmasked(self, content: bytes) -> bytes:
        for key, stand_in in self._stand_ins.items():
            content = content.replace(stand_in, key)
        return content


def _stand_in(key: str, secret: str) -> bytes:
    """As long as the key, so that it counts for as many tokens."""
    noise = hashlib.shake_256(f"{secret}\n{key}".encode()).digest(len(key))
    return b"masked-key-" + base64.urlsafe_b64encode(noise)[: len(key)]
