"""A context that shares its budget with instructions that a framework sends itself."""

from typing import NamedTuple

from memstore.errors import BudgetTooSmall
from memstore.model.messages import MESSAGE_FRAMING, Json
from memstore.session import Session


class Prompt(NamedTuple):
    pins: str  # with the session's own system message, if it has one; goes after the instructions
    messages: list[Json]
    spare: int  # tokens left of the budget


def count(session: Session, text: str) -> int:
    return session._services.assembler.count(text)


def fit(session: Session, budget: int, instructions: str, format: str) -> Prompt:
    taken = count(session, instructions) + MESSAGE_FRAMING if instructions else 0
    try:
        context = session.context(max(1, budget - taken), format=format)
    except BudgetTooSmall as error:
        raise BudgetTooSmall(budget, error.minimum + taken) from None
    messages, spare = context.messages, budget - taken - context.tokens
    if messages and messages[0].get("role") == "system":
        return Prompt(messages[0]["content"], messages[1:], spare)
    return Prompt("", messages, spare)
