"""What sets one provider's format apart, so that the rest of memstore need not ask which it has.

A provider whose messages have a shape of their own is one file with a `ShapedDialect`, listed in `messages.DIALECTS`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal

from memstore.errors import InvalidInput
from memstore.model.checks import to_json
from memstore.model.parsed import Json, Parsed, Result
from memstore.model.text import well_formed

OPENING = "[memstore] The session begins."  # where the first message must be the user's


class Dialect:
    """The defaults are those of Chat Completions."""

    system: Literal["in the list", "beside it", "either"] = "in the list"
    call_ids: Literal["unique", "unique in a turn", "not needed"] = "unique in a turn"
    opens_with_user = False
    joins_strings = True  # two texts of one message may become one
    takes_image_links = True

    def text_part(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def tool_definition(self, named: Json, schema: Json) -> Json:
        return {"type": "function", "function": named | {"parameters": schema}}

    def image_in_result(self, url: str) -> Json | None:
        return None

    def is_listable(self, message: Json) -> bool:
        """Whether a request's list may hold a message that has no role."""
        return False


class ResponsesDialect(Dialect):
    system, call_ids = "either", "unique"

    def text_part(self, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def tool_definition(self, named: Json, schema: Json) -> Json:
        return {"type": "function", **named, "parameters": schema, "strict": False}

    def image_in_result(self, url: str) -> Json | None:
        return {"type": "input_image", "image_url": url}

    def is_listable(self, message: Json) -> bool:
        return True


class AnthropicDialect(Dialect):
    system, call_ids, opens_with_user, joins_strings = "beside it", "unique", True, False

    def tool_definition(self, named: Json, schema: Json) -> Json:
        return named | {"input_schema": schema}

    def image_in_result(self, url: str) -> Json:
        header, _, data = url.partition(";base64,")
        if data and header.startswith("data:"):
            return {"type": "image", "source": {"type": "base64", "media_type": header[5:], "data": data}}
        return {"type": "image", "source": {"type": "url", "url": url}}


class TextDialect(Dialect):
    """No provider's: a context as one text."""

    call_ids, joins_strings = "unique", False

    def is_listable(self, message: Json) -> bool:
        return True


class ShapedDialect(Dialect, ABC):
    """It reads, compares, cuts and writes its own messages. The others share one reader, since their shapes overlap."""

    @abstractmethod
    def owns(self, message: Json) -> bool: ...

    @abstractmethod
    def parse(self, message: Json) -> Parsed: ...

    @abstractmethod
    def essence(self, message: Json) -> tuple[object, object]:
        """The content and the role, in a form that stays the same when a client has kept the message."""

    @abstractmethod
    def thinking(self, message: Json) -> list[str]:
        """What `essence` leaves out."""

    @abstractmethod
    def with_call_ids_of(self, message: Json, other: Json) -> Json:
        """Both have one `essence`, which may leave the ids out."""

    @abstractmethod
    def cuttable(self, message: Json) -> Iterator[tuple[Json, str]]:
        """Each dict and key that holds a text which can be cut, or a call's arguments."""

    @abstractmethod
    def drop_attachments(self, message: Json, note: str) -> bool:
        """Put a note in the place of each, and say whether there was one."""

    @abstractmethod
    def write_message(self, message: Parsed) -> Json:
        """Any provider's, without its results."""

    @abstractmethod
    def write_results(self, results: Sequence[Result], written: Sequence[Json]) -> list[Json]:
        """One message for each call of the `written` messages, in their order."""

    @abstractmethod
    def merged(self, messages: Sequence[Json]) -> list[Json]:
        """With the neighbours joined that the provider wants as one."""

    @abstractmethod
    def opened(self, messages: list[Json]) -> list[Json]:
        """A whole list as the provider takes it."""

    def is_listable(self, message: Json) -> bool:
        return self.owns(message)


def own_form(part: Parsed | Result, format: str) -> Json | None:
    """The message or result as it was logged, if the format is its own."""
    return part.original if format in part.valid_for else None


def with_media_note(text: str, omitted: int) -> str:
    if not omitted:
        return text
    return f"{text}\n[{omitted} image or file not shown]".lstrip("\n")


def result_text(result: Result) -> str:
    return with_media_note(result.text, len(result.media))


def as_object(arguments: str) -> Json:
    """Arguments that are no object, or that could not be sent as one, become the text of the one key `input`."""
    try:
        checked = json.loads(to_json(json.loads(arguments or "{}"), "the arguments"))
        given = json.loads(well_formed(json.dumps(checked, ensure_ascii=False)))
    except (ValueError, RecursionError, InvalidInput):
        given = None
    return given if isinstance(given, dict) else {"input": arguments}
