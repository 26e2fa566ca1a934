"""Recognising the answers of the memory tools when they come back as tool results."""

import re

from memstore.model.text import CHARS_PER_TOKEN_AT_MOST

ANSWER_MARK = "[memstore]"
ANSWER_TOKENS = 2000

# Codex puts a header before an MCP result, and hosts may send its content blocks as JSON.
_OPENING = re.compile(
    r"(?:Wall time: [^\n]{0,40}\nOutput:\n)?"
    r'(?:(?:\{\s*"content":\s*)?\[?\s*\{\s*(?:"type":\s*"\w*text",\s*)?"text":\s*")?' + re.escape(ANSWER_MARK)
)


def is_memory_answer(text: str) -> bool:
    """Whether a result is a page or a list from the memory tools. Cutting one would leave its reader no way on.

    Any output can imitate the mark, so a caller must still keep it within the budget.
    """
    return len(text) <= ANSWER_TOKENS * CHARS_PER_TOKEN_AT_MOST and bool(_OPENING.match(text))
