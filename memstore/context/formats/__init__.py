"""One formatter for each format. It turns a `Turn` into pieces that its provider accepts, and joins them once cut."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from memstore.context.formats import anthropic, gemini, openai, responses, text
from memstore.context.formats.turn import Piece, Turn
from memstore.model.messages import ANTHROPIC, GEMINI, OPENAI, RESPONSES, Json


class Formatter(NamedTuple):
    pieces: Callable[[Turn], list[Piece] | None]  # None if the provider would take the turn in no form
    join: Callable[[Sequence[Piece], Turn], list[Json]]


TEXT = "text"
FORMATTERS = {
    OPENAI: Formatter(openai.pieces, openai.join),
    RESPONSES: Formatter(responses.pieces, responses.join),
    ANTHROPIC: Formatter(anthropic.pieces, anthropic.join),
    GEMINI: Formatter(gemini.pieces, gemini.join),
    TEXT: Formatter(text.pieces, text.join),
}
