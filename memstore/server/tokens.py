"""Access tokens. They live in the log's database, so every server of a store shares them."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import check_choice, check_name
from memstore.model.times import from_micros
from memstore.storage.log import Log
from memstore.storage.queries.tokens import TokenRow
from memstore.storage.writer import Writer

# Each role may do all that those before it may.
READER, AGENT, OPERATOR = ROLES = ("reader", "agent", "operator")

PREFIX = "mst_"  # of every secret

_NAME_CHARS = 64


@dataclass(frozen=True)
class Token:
    name: str
    role: str
    group: str | None
    created: datetime

    def is_at_least(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


def create(log: Log, name: str, role: str, group: str | None = None) -> str:
    """Make a token and return its secret, which is not stored."""
    check_name(name, "the token's name", _NAME_CHARS)
    check_choice(role, "the role", ROLES)
    if group is not None:
        check_name(group, "the group name")
        if role == OPERATOR:
            raise InvalidInput("an operator token cannot be confined to a group; use the agent or reader role")
    with log.write() as writer:
        if any(token.name == name for token in writer.tokens()):
            raise InvalidInput(f"there is already a token named {name!r}; revoke it or choose another name")
        return _insert(writer, name, role, group, log.now())


def create_first(log: Log) -> str | None:
    """Make an operator token if the store has no token at all."""
    with log.write() as writer:
        return None if writer.tokens() else _insert(writer, OPERATOR, OPERATOR, None, log.now())


def revoke(log: Log, name: str) -> None:
    with log.write() as writer:
        if check_name(name, "the token's name") not in {token.name for token in writer.tokens()}:
            raise NotFound(f"there is no token named {name!r}; `memstore token list` lists them")
        writer.drop_token(name)


def listing(log: Log) -> list[Token]:
    with log.read() as reader:
        return [_token(row) for row in reader.tokens()]


def find(log: Log, hashed: str) -> Token | None:
    with log.read() as reader:
        row = reader.token(hashed)
    return _token(row) if row else None


def hash_of(secret: str) -> str:
    # A secret is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def _insert(writer: Writer, name: str, role: str, group: str | None, now: int) -> str:
    secret = f"{PREFIX}{secrets.token_urlsafe(32)}"
    writer.add_token(TokenRow(hash_of(secret), name, role, group, now))
    return secret


def _token(row: TokenRow) -> Token:
    return Token(row.name, row.role, row.group_name, from_micros(row.created))
