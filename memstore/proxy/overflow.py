"""Reading why an upstream refused a request: for stale thinking, or for too many tokens."""

import itertools
import re

_TOO_LONG = re.compile(
    r"context[_ ](?:length|window|size|limit)|(?:prompt|input|request|messages?) (?:is |are )?too (?:long|large)"
    r"|max(?:imum)?[_ ](?:prompt|input|number of tokens)|too many (?:input )?tokens",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\w)|(?<![\w.-])\d{3,8}(?![\w-])")
_UNBOUND_THINKING = re.compile(r"Invalid `signature` in `thinking` block|bound to a different conversation")
_RATE = re.compile(r"rate.?limit|per min|quota", re.IGNORECASE)
_CODE = re.compile(r'"(?:code|status\w*)"\s*:\s*"?\d+')
_OF_LENGTH = re.compile(r"token|length", re.IGNORECASE)
IN_A_STREAM = 200
_REFUSALS = (400, 413, 422)
LEAST_WINDOW = 1000
MARGIN = 0.85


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
    rest = [one for one in numbers if one >= LEAST_WINDOW and one != output and not (output and one - output in named)]
    size = min(rest, key=lambda number: abs(number - counted), default=0) if output else max(rest, default=0)
    if output:
        limit = next((one for one in rest if one != size), 0) - output
    else:
        limit = next((one for one in rest if one < size), 0)
    if 0 < limit < size and (is_said or 0.7 * counted < size < 3 * counted):
        return MARGIN * limit / size
    is_window = 0 < size < counted and not (size % 512 and size % 1000)
    if is_window and (is_said or _OF_LENGTH.search(message)):
        return MARGIN * size / counted
    return 0.5 if is_said else None


def refuses_thinking(status: int, message: str) -> bool:
    """Whether an error says that Claude's thinking follows another request than the one that it was written after."""
    return status in (400, IN_A_STREAM) and bool(_UNBOUND_THINKING.search(message))
