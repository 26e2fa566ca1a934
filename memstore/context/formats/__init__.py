"""One formatter for each format. It turns a `Turn` into pieces that its provider accepts, and joins them once cut."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from memstore.context.formats import anthropic, openai, responses
from memstore.context.formats.turn import Piece, Turn
from memstore.model.dialect import ShapedDialect, own_form
from memstore.model.messages import ANTHROPIC, OPENAI, RESPONSES, SHAPED, Json


class Formatter(NamedTuple):
    pieces: Callable[[Turn], list[Piece] | None]  # None if the provider would take the turn in no form
    join: Callable[[Sequence[Piece], Turn], list[Json]]


def _of_shape(name: str, dialect: ShapedDialect) -> Formatter:
    def pieces(turn: Turn) -> list[Piece]:
        said = [one for one in turn.messages if own_form(one.message, name) or not one.message.only_reasons]
        written = [Piece(at, dialect.write_message(message), not own_form(message, name)) for at, message in said]
        answers = sorted(turn.answers, key=lambda answer: answer.place)
        results = dialect.write_results([one.result for one in answers], [piece.message for piece in written])
        pairs = zip(answers, results, strict=True)
        return written + [Piece(one.position, result, not own_form(one.result, name)) for one, result in pairs]

    return Formatter(pieces, lambda shown, _: dialect.merged([piece.message for piece in shown]))


TEXT = "text"
FORMATTERS = {
    OPENAI: Formatter(openai.pieces, openai.join),
    RESPONSES: Formatter(responses.pieces, responses.join),
    ANTHROPIC: Formatter(anthropic.pieces, anthropic.join),
    TEXT: Formatter(openai.text_pieces, openai.join_as_text),
    **{name: _of_shape(name, dialect) for name, dialect in SHAPED.items()},
}
