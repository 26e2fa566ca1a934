"""What a message of any provider is read into."""

import json
from dataclasses import dataclass, field
from typing import Any

from memstore.model.authorship import without_asides
from memstore.model.tokens import Tokenizer

Json = dict[str, Any]

OPENAI, RESPONSES, ANTHROPIC = "openai", "responses", "anthropic"
EVERY_PROVIDER = frozenset({OPENAI, RESPONSES, ANTHROPIC})  # that takes a role and a content

MESSAGE_FRAMING = 4
CALL_FRAMING = 4

# A provider's own summary is never replayed from the log: the provider would drop all that comes before it.
COMPACTION = "[provider compaction]"


@dataclass(frozen=True)
class Media:
    """An image, or another attachment, which has no `url`."""

    url: str | None
    tokens: int


@dataclass(frozen=True)
class Call:
    """A tool call."""

    id: str
    tool: str
    arguments: str


@dataclass(frozen=True)
class Result:
    """A tool's answer to the call with the same id."""

    id: str
    text: str
    is_error: bool | None = None
    media: tuple[Media, ...] = field(default=(), repr=False)
    original: Json | None = field(default=None, repr=False)
    valid_for: frozenset[str] = field(default=frozenset(), repr=False)
    other_ids: tuple[str, ...] = field(default=(), repr=False)  # that its call may have, in a format that needs none

    @property
    def call_ids(self) -> tuple[str, ...]:
        return self.id, *self.other_ids

    @property
    def is_running(self) -> bool:
        """Whether more results of the same call may follow, which Anthropic allows."""
        return ANTHROPIC in self.valid_for and (self.original or {}).get("status") == "running"


@dataclass(slots=True)
class Parsed:
    """A message of any provider. It is never changed, but a frozen one would take four times as long to make."""

    role: str  # system, user, assistant, tool or observation
    content: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    media: tuple[Media, ...] = ()
    name: str | None = None
    reasoning: tuple[Json, ...] = ()  # the blocks, parts or item that hold it, in the provider's own form
    unread: str = ""  # all else that is sent and that a model may read, such as reasoning and unknown fields
    hidden_tokens: int = 0  # an estimate for signatures and encrypted content
    original: Json | None = None  # as it can be sent again
    valid_for: frozenset[str] = frozenset()  # the providers that accept `original`
    parts: tuple[str, ...] = ()  # the texts that `content` joins
    instructs: str = ""  # the kind of a system-role message. It replaces only those of its own kind.
    is_signed: bool = False  # it holds Claude's thinking, which is valid only after what it was written after
    opens: tuple[str, ...] = ()  # the ids of what a provider runs itself, to which later messages may refer
    needs: tuple[str, ...] = ()  # such ids of earlier messages, without which this one is refused

    @property
    def stays_in_place(self) -> bool:
        """Whether it is an instruction that holds from where it stands, and so does not open a context."""
        return self.instructs not in ("", "system", "developer")

    @property
    def own_words(self) -> str:
        """The content without a host's notes, unless they are all of it."""
        return "\n".join(filter(None, map(without_asides, self.parts))) or self.content

    @property
    def text(self) -> str:
        calls = [f"{call.tool} {call.arguments}" for call in self.calls]
        return "\n".join(filter(None, [*(result.text for result in self.results), self.content, *calls]))

    @property
    def only_reasons(self) -> bool:
        return bool(self.reasoning) and not (self.content or self.calls)

    @property
    def is_compaction(self) -> bool:
        """Whether it holds a provider's own summary of earlier events."""
        original = self.original or {}
        blocks = original["content"] if isinstance(original.get("content"), list) else [original]
        return any(isinstance(block, dict) and block.get("type") == "compaction" for block in blocks)

    @property
    def every_attachment(self) -> list[Media]:
        return [*self.media, *(item for result in self.results for item in result.media)]

    def tokens(self, count: Tokenizer) -> int:
        total = MESSAGE_FRAMING * max(1, len(self.results)) + count(self.content) + self.hidden_tokens
        total += sum(CALL_FRAMING + count(call.tool) + count(call.arguments) for call in self.calls)
        total += sum(count(result.text) for result in self.results)
        total += sum(item.tokens for item in self.every_attachment)
        return total + (count(self.name) + 2 if self.name else 0) + (count(self.unread) if self.unread else 0)


def as_text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
