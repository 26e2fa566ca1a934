"""One writer for each format. Each turns a `Turn` into messages that its provider accepts."""

from collections.abc import Callable

from memstore.context.formats import anthropic, openai, responses, text
from memstore.context.formats.turn import Turn
from memstore.model.messages import ANTHROPIC, OPENAI, RESPONSES, Json

TEXT = "text"
WRITERS: dict[str, Callable[[Turn], list[Json]]] = {
    OPENAI: openai.write,
    RESPONSES: responses.write,
    ANTHROPIC: anthropic.write,
    TEXT: text.write,
}
