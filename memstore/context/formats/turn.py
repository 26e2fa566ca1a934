"""What every format writes: a message or a call group, already cut to size."""

from collections.abc import Iterator
from dataclasses import dataclass

from memstore.model.messages import Call, Json, Parsed, Result


@dataclass(frozen=True)
class Turn:
    """One user message, or assistant messages with one result for each of their calls, in order."""

    messages: tuple[Parsed, ...]
    results: tuple[Result, ...]
    labels: tuple[str, ...]  # the ref of each message, then of each result
    when: str

    def answered(self) -> Iterator[tuple[Parsed, list[tuple[Call, Result]]]]:
        results = iter(self.results)
        for message in self.messages:
            yield message, [(call, next(results)) for call in message.calls]


def data_message(text: str) -> Json:
    """Every format takes memstore's own labelled data in this form."""
    return {"role": "user", "content": text}


def with_media_note(text: str, omitted: int) -> str:
    if not omitted:
        return text
    return f"{text}\n[{omitted} image or file not shown]".lstrip("\n")


def result_text(result: Result) -> str:
    return with_media_note(result.text, len(result.media))


def split_media(message: Parsed) -> tuple[str, list[str]]:
    """The text and image URLs of a message that is being rebuilt. Only a user's images can be passed on."""
    urls = [item.url for item in message.media if item.url and message.role == "user"]
    return with_media_note(message.content, len(message.media) - len(urls)), urls
