"""A context, and the receipt that accounts for every event of its session."""

from dataclasses import dataclass
from typing import Any

from memstore.model.refs import parse_events


@dataclass(frozen=True)
class Cover:
    """Events that have left the context: those from `first` to `last` under a summary, or a whole range."""

    ref: str  # a summary, or a range such as e12-e40
    first: int
    last: int


@dataclass(frozen=True)
class Receipt:
    """What a context did with each event, and the tokens in each of its parts."""

    budget: int  # as used: rounded down by at most 2%
    fold: int | None  # the position of the recorded fold that the context starts with
    system_tokens: int  # instructions, pins and tool definitions
    memory_tokens: int
    recent_tokens: int
    pins: tuple[str, ...]
    notes: tuple[str, ...]
    notes_left_out: int
    shown: tuple[str, ...]  # events that are there whole
    extracted: tuple[str, ...]  # events that are there in part
    superseded: tuple[str, ...]  # recent system messages that a later one replaced
    covered: tuple[Cover, ...]
    history: tuple[str, ...]  # the summaries and ranges that the notebook names
    recalled: tuple[str, ...] = ()
    recalled_tokens: int = 0
    retracted: tuple[str, ...] = ()  # events, and ranges such as e12-e40

    def __str__(self) -> str:
        parts = (self.system_tokens, self.memory_tokens, self.recent_tokens, self.recalled_tokens)
        rows = {
            "tokens": "{:,} of {:,}: system and pins {:,}, memory {:,}, recent {:,}, recalled {:,}".format(
                sum(parts), self.budget, *parts
            ),
            "fold": f"at position {self.fold}" if self.fold else "none recorded",
            "pins": " ".join(self.pins),
            "notes": " ".join(self.notes) + (f" ({self.notes_left_out:,} left out)" if self.notes_left_out else ""),
            "covered": ", ".join(
                c.ref if parse_events(c.ref) else f"{c.ref} (e{c.first}-e{c.last})" for c in self.covered
            ),
            "history": " ".join(self.history),
            "shown": " ".join(self.shown),
            "extracted": " ".join(self.extracted),
            "superseded": " ".join(self.superseded),
            "retracted": " ".join(self.retracted),
            "recalled": " ".join(self.recalled),
        }
        return "\n".join(f"{name:<11}{value}" for name, value in rows.items() if value)


@dataclass(frozen=True)
class Context:
    """What to send to a model. `messages` is empty in the text format, and `system` is set in anthropic and gemini."""

    messages: list[Any]  # dicts, typed so that any SDK takes them
    system: Any  # a string or None, unless `fit` was given blocks
    text: str
    tokens: int
    position: int
    receipt: Receipt


def present_in(receipt: Receipt) -> set[str]:
    """The refs of the records that a context has whole, or as evidence."""
    return {*receipt.shown, *receipt.pins, *receipt.notes, *receipt.recalled}


def lacks_some(receipt: Receipt) -> bool:
    """Whether anything of its own session has left a context."""
    return bool(receipt.covered or receipt.extracted or receipt.notes_left_out)
