"""Finding and removing Anthropic's cache marks, which stand on a tool, a message or a block at any depth."""

from typing import Any

from memstore.model.parsed import Json

MARK = "cache_control"


def marks_in(value: Any) -> list[Json]:
    """In the order in which the provider reads them."""
    if isinstance(value, list | tuple):
        return [mark for item in value for mark in marks_in(item)]
    if not isinstance(value, dict):
        return []
    inner = marks_in(content) if isinstance(content := value.get("content"), list) else []
    return [*inner, value[MARK]] if value.get(MARK) and isinstance(value[MARK], dict) else inner


def without_marks(value: Any) -> Any:
    if isinstance(value, list):
        return [without_marks(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: without_marks(item) if key == "content" else item for key, item in value.items() if key != MARK}


def without_own_mark(part: Json) -> Json:
    """The same object if it has none. Those within its content stay."""
    return {key: value for key, value in part.items() if key != MARK} if MARK in part else part
