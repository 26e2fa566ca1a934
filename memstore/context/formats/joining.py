"""Putting messages in one list. memstore's own data joins a neighbour, so that roles alternate as they did."""

from collections.abc import Sequence

from memstore.context.formats.turn import data_message
from memstore.model.items import TEXT_OUTPUTS
from memstore.model.messages import ANTHROPIC, DIALECTS, Json, is_instruction

# Strict chat templates refuse a user's message straight after a tool's.
NO_REPLY = {"role": "assistant", "content": "[no reply recorded]"}


class MessageList:
    """It replaces a message that it adds to, and never changes one."""

    def __init__(self, format: str, messages: list[Json]) -> None:
        self._format, self.messages = format, list(messages)
        self._ends_in_data = False

    def add(self, messages: list[Json], continues: bool = False, ends_in_data: bool = False) -> None:
        """If it `continues`, the first message is the rest of the one before it."""
        if not messages:
            return
        first, last = messages[0], self.messages[-1] if self.messages else {}
        if (continues or self._ends_in_data) and first.get("role") == "user":
            if last.get("role") == "user":
                key = _content_key(first)
                content = _joined(self.messages.pop()[key], first[key], self._format)
                messages = [first | {key: content}, *messages[1:]]
            elif last.get("role") in ("tool", "function"):
                self.messages.append(dict(NO_REPLY))
        self.messages += messages
        self._ends_in_data = ends_in_data

    def add_data(self, text: str) -> None:
        at = len(self.messages) - 1
        while at >= 0 and is_instruction(self.messages[at]):
            at -= 1
        last = self.messages[at] if at >= 0 else {}
        if last.get("role") in ("user", "tool", "function") or last.get("type") in TEXT_OUTPUTS:
            self.messages[at] = with_text(last, text, self._format)
        else:
            self.messages.append(data_message(text, self._format))
        self._ends_in_data = True


def with_text(message: Json, text: str, format: str) -> Json:
    key = _content_key(message)
    return message | {key: _joined(message.get(key) or "", text, format)}


def _content_key(message: Json) -> str:
    if message.get("type") in TEXT_OUTPUTS:
        return "output"
    return "parts" if "parts" in message and "content" not in message else "content"


def parts_of(content: str | list[Json], format: str) -> list[Json]:
    if isinstance(content, list):
        return content
    return [DIALECTS[format].text_part(content)] if content else []


def _joined(first: str | list[Json], second: str | list[Json], format: str) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str) and DIALECTS[format].joins_strings:
        return f"{first}\n\n{second}" if first else second
    return parts_of(first, format) + parts_of(second, format)


def with_preamble(messages: Sequence[Json], preamble: Sequence[Json], format: str) -> list[Json]:
    """With the instructions that a host writes in the user's role: blocks for Anthropic, or else items."""
    if preamble and format == ANTHROPIC:
        return [messages[0] | {"content": [*preamble, *parts_of(messages[0]["content"], ANTHROPIC)]}, *messages[1:]]
    at = next((at for at, message in enumerate(messages) if not is_instruction(message)), len(messages))
    return [*messages[:at], *preamble, *messages[at:]]
