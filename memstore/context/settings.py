"""What a caller asked for, and how the budget is shared out."""

import functools
from dataclasses import dataclass
from datetime import tzinfo

from memstore.model.tokens import Tokenizer

# Shares of the room that is left after the system message and the pins.
MESSAGE_SHARES = (0.3, 0.5, 0.75)  # the largest that the notebook leaves room for, or else the first
RECENT_SHARE = 0.11  # just after a fold
SEAM_SHARE = 0.12  # more, if that lets the fold fall at a seam
FILLED_SHARE = 0.62  # while the notebook is short, recent events fill the context up to this
FIRST_FILLED_SHARE = 0.46  # less at the first fold, which is all paid for anew, and which many runs barely outlive
MEMORY_SHARE = 0.74

LEAST_ROOM = 200  # holds extracts of the newest user message and the newest event
LEAST_MEMORY = 110
LEAST_MESSAGE = 32


def round_budget(budget: int, up: bool = False) -> int:
    """To within 2%, so that budgets that vary a little share their folds."""
    scale: int = 10 ** max(0, len(str(budget)) - 3)
    unit = scale * (10 if budget >= 500 * scale else 5 if budget >= 250 * scale else 2 if budget >= 100 else 1)
    return -(-budget // unit) * unit if up else budget // unit * unit


@dataclass(frozen=True)
class Caps:
    """The most tokens in one message, one message from the user, one call group, and one page of memory."""

    message: int
    user: int
    group: int
    page: int = 0

    @property
    def largest(self) -> int:
        return max(self.group, self.page)


@dataclass(frozen=True)
class Settings:
    session: str
    budget: int
    format: str
    max_message_tokens: int | None
    tokenizer: str
    count: Tokenizer
    zone: tzinfo
    confined: bool = False  # to a group, so that its folds hold no store-wide note
    redacts: bool = False  # so that what is logged may differ from what the caller holds
    recall: str | None = None
    reserved: int = 0  # taken from the budget for a query's evidence, but not from the system message
    is_named: bool = True  # else it gets none of the session's own pins, notes or logged instructions

    @functools.cached_property
    def key(self) -> str:
        key = f"{self.budget} {self.format} {self.max_message_tokens or 'auto'} {self.tokenizer}"
        key = f"{key} confined" if self.confined else key
        key = f"{key} recall={self.recall}" if self.recall else key
        return f"{key} {self.reserved}" if self.reserved else key

    def caps(self, room: int, notebook: int = 0) -> Caps:
        """Beside a notebook of about so many tokens."""
        most = room - max(LEAST_MEMORY, room // 5)
        share = max((share for share in MESSAGE_SHARES if room * share + notebook < room), default=MESSAGE_SHARES[0])
        message = min(most, self.max_message_tokens or max(LEAST_MESSAGE, int(room * share)))
        group = min(most, max(2 * message if self.max_message_tokens else message, int(room * 0.4)))
        return Caps(message, message, group) if self.max_message_tokens else Caps(message, group, group, most)
