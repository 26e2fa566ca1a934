"""A request that holds a conversation."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from memstore.context.formats.joining import with_preamble
from memstore.model.checks import check_name
from memstore.model.messages import RESPONSES, Json, is_instruction, parse
from memstore.proxy.credentials import Credentials
from memstore.proxy.splitting import Message, Splitter
from memstore.proxy.wires.wire import Wire

SESSION_HEADER, GROUP_HEADER = "x-memstore-session", "x-memstore-group"

_LOOP_CHARS = 200
_NUMBERS = re.compile(r"\d+")


@dataclass(frozen=True)
class HostTurn:
    """What Claude Code or Codex tells of a request."""

    parent: str | None  # of a sub-agent
    has_tools: bool
    has_summary: bool  # the host has compacted this history
    is_named_by_host: bool
    rewrites_calls: bool = False  # so that a call comes back in the history with other arguments


@dataclass(frozen=True, repr=False)
class Turn:
    wire: Wire
    kind: str
    body: Json  # without the list
    messages: list[Message]
    credentials: Credentials
    session: str | None
    group: str | None
    host: HostTurn | None = None
    # Instructions that a host writes in the user's role, such as CLAUDE.md. They are not among the `messages`.
    preamble: Sequence[Json] = ()
    lookups: Sequence[Json] = ()  # the definitions of the memory tools that the proxy adds
    is_respelled: bool = False  # the `messages` say what the client's own do, in another form

    @property
    def system(self) -> str | list[Json] | None:
        return self.wire.system_of(self.body)

    @property
    def model(self) -> str:
        return self.wire.model_of(self.body)

    @property
    def fixed(self) -> list[Json]:
        """What counts toward the budget besides the messages and `system`."""
        return [*(self.body.get("tools") or ()), *self.lookups, *(self.body.get("functions") or ()), *self.preamble]

    @property
    def end_user(self) -> list[object]:
        """Whom the application says that it asks for. A host puts its session's id there."""
        if self.host:
            return ["host"]
        metadata = self.body.get("metadata")
        named = [self.body.get("user"), self.body.get("safety_identifier")]
        named.append(metadata.get("user_id") if isinstance(metadata, dict) else None)
        return named if any(one is not None for one in named) else []

    @cached_property
    def loop(self) -> str:
        """The same for each request of one agent's loop, and another for a side request, such as for a title.

        It is the start of the longest instruction, without numbers, since these hold versions and times.
        """
        leading = self.messages[: count_leading_instructions(self.messages)]
        texts = [
            text for content in (self.system, *(one.get("content") for one in leading)) for text in texts_of(content)
        ]
        start = max(texts, key=len, default="")[:_LOOP_CHARS]
        return start if self.host else _NUMBERS.sub("0", start)[: _LOOP_CHARS // 2]

    @cached_property
    def has_references(self) -> bool:
        return self.wire.format == RESPONSES and any(item.get("type") == "item_reference" for item in self.messages)

    @property
    def leans_on_server(self) -> bool:
        """Whether the provider holds a part of the history."""
        return self.has_references or bool(self.wire.held_ids(self.body))

    def rewritten(self, messages: Sequence[Json], system: str | list[Json] | None, fields: Json) -> bytes:
        """The request's body with another history, and some other fields."""
        body = self.wire.written(self.body | fields, with_preamble(messages, self.preamble, self.wire.format), system)
        return self.credentials.unmasked(_encoded(body))


class TurnReader:
    def __init__(self, secret: str) -> None:
        self._secret, self._splitter = secret, Splitter()

    def read(self, wire: Wire, kind: str, headers: Mapping[str, str], content: bytes) -> Turn | None:
        """None for a body that holds no conversation. The upstream will say what is wrong with it."""
        session, group = (
            None if name not in headers else check_name(headers[name], f"the header {name.title()}")
            for name in (SESSION_HEADER, GROUP_HEADER)
        )
        credentials = Credentials(headers, self._secret)
        try:
            body, given = self._splitter.split(credentials.masked(content), wire.list_field)
            if isinstance(given, str) and wire.format != RESPONSES:
                return None
            body, listed = wire.tidied(body, [{"role": "user", "content": given}] if isinstance(given, str) else given)
        except (KeyError, TypeError, ValueError, RecursionError):
            return None
        if not all(isinstance(body.get(name), list | None) for name in ("tools", "functions")):
            return None
        messages = [one if isinstance(one, Message) else Message(one) for one in listed]
        turn = Turn(wire, kind, body, messages, credentials, session, group, is_respelled=listed != given)
        return turn if turn.leans_on_server or not all(one.is_instruction for one in messages) else None


def _encoded(body: Json) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # half an emoji, which only an escape can hold
        return json.dumps(body).encode()


def count_leading_instructions(messages: Sequence[Json]) -> int:
    return next((at for at, message in enumerate(messages) if not is_instruction(message)), len(messages))


def is_reply(message: Json) -> bool:
    """Whether a model wrote it."""
    if "role" in message:
        return message["role"] in ("assistant", "model")
    return message["type"] == "item_reference" or parse(message).role == "assistant"


def after_last_reply(messages: Sequence[Json]) -> int:
    """The index that follows the model's last message, or 0."""
    return next((at for at in range(len(messages), 0, -1) if is_reply(messages[at - 1])), 0)


def texts_of(content: object) -> list[str]:
    if isinstance(content, list):
        return [*filter(None, map(text_of, content))]
    return [content] if isinstance(content, str) else []


def text_of(part: object) -> str:
    return text if isinstance(part, dict) and isinstance(text := part.get("text"), str) else ""
