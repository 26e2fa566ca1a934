"""What an upstream will not take: stale thinking, or too many tokens, which it may refuse or cut in silence."""

import itertools
import re
import threading

from cachetools import LRUCache

from memstore.model.tokens import count_tokens

_TOO_LONG = re.compile(
    r"context[_ ](?:length|window|size|limit)|(?:prompt|input|request|messages?) (?:is |are )?too (?:long|large)"
    r"|max(?:imum)?[_ ](?:prompt|input|number of tokens)|too many (?:input )?tokens",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\w)|(?<![\w.-])\d{3,8}(?![\w-])")
_UNBOUND_THINKING = re.compile(r"Invalid `signature` in `thinking` block|bound to a different conversation")
_CONVERSATION = re.compile(rb'"(?:role|prompt|contents)"\s*:')
_DATA = re.compile(r"[\w+/=]{1000,}")  # an attachment in base64
_RATE = re.compile(r"rate.?limit|per min|quota", re.IGNORECASE)
_CODE = re.compile(r'"(?:code|status\w*)"\s*:\s*"?\d+')
_OF_LENGTH = re.compile(r"token|length", re.IGNORECASE)
IN_A_STREAM = 200
_REFUSALS = (400, 413, 422)
_LEAST_WINDOW = 1000
_MARGIN = 0.85
_SESSIONS_KEPT = 1024


def share_that_fits(status: int, message: str, counted: int, for_output: object) -> float | None:
    """If an error says that a request of `counted` tokens is too long, about how much of it would have been taken.

    In any wording or language, such an error names about that size and a smaller limit, or a window alone.
    """
    is_said = status == 413 or bool(_TOO_LONG.search(message))
    # An error inside a stream has no status of its own, so there only its words tell it from a rate limit.
    if not (status in _REFUSALS or (status == IN_A_STREAM and is_said)) or (status != 413 and _RATE.search(message)):
        return None
    named = dict.fromkeys(int(found.replace(",", "")) for found in _NUMBER.findall(_CODE.sub("", message)))
    numbers = [number for number in named if number != status]
    if for_output in numbers and not (is_said or numbers[2:]):
        return None  # it is the room for the output that is too large
    # Some name the room for the output too, and the sum of the two.
    sums = (min(pair) for pair in itertools.combinations(numbers, 2) if sum(pair) in numbers)
    output = for_output if isinstance(for_output, int) and for_output in numbers and numbers[2:] else next(sums, 0)
    rest = [one for one in numbers if one >= _LEAST_WINDOW and one != output and not (output and one - output in named)]
    size = min(rest, key=lambda number: abs(number - counted), default=0) if output else max(rest, default=0)
    if output:
        limit = next((one for one in rest if one != size), 0) - output
    else:
        limit = next((one for one in rest if one < size), 0)
    if 0 < limit < size and (is_said or 0.7 * counted < size < 3 * counted):
        return _MARGIN * limit / size
    is_window = 0 < size < counted and not (size % 512 and size % 1000)
    if is_window and (is_said or _OF_LENGTH.search(message)):
        return _MARGIN * size / counted
    return 0.5 if is_said else None


def refuses_thinking(status: int, message: str) -> bool:
    """Whether an error says that Claude's thinking follows another request than the one that it was written after."""
    return status in (400, IN_A_STREAM) and bool(_UNBOUND_THINKING.search(message))


def is_unread_and_over(content: bytes, budget: int) -> bool:
    """Whether a body that the proxy passes on as it is looks like a conversation, and is over the budget."""
    if len(content) < 2 * budget or not _CONVERSATION.search(content):
        return False
    return count_tokens(_DATA.sub("", content.decode(errors="replace"))[: 10 * budget]) > budget


class Windows:
    """The budgets of the sessions whose upstream takes less than the proxy's own, for each model."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._budgets = LRUCache[tuple[str, str], int](_SESSIONS_KEPT)
        self._short_bills = LRUCache[tuple[str, str], int](_SESSIONS_KEPT)

    def budget_of(self, session: str, model: str, usual: int) -> int:
        with self._lock:
            return self._budgets.get((session, model), usual)

    def reduce(self, session: str, model: str, budget: int) -> None:
        with self._lock:
            self._budgets[session, model] = budget

    def note_bill(self, session: str, model: str, counted: int, billed: int) -> str | None:
        """A warning, if the bill shows that the server dropped a part of the request, as Ollama does.

        `counted` is of the texts alone, since some servers bill no tools and drop earlier reasoning. Some bill only
        what they had not cached, so the budget falls only once two such bills agree.
        """
        with self._lock:
            last = self._short_bills.pop((session, model), 0)
            if not _LEAST_WINDOW <= billed < 0.75 * counted:
                return None
            self._short_bills[session, model] = billed
        warning = f"the upstream billed {billed:,} tokens of about {counted:,}, so it may drop the oldest messages"
        if not 0.8 * last <= billed <= 1.1 * last:
            return warning
        self.reduce(session, model, budget := int(_MARGIN * max(last, billed)))
        return f"{warning}; its budget is now {budget:,}"
