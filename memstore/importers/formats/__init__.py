"""One reader for each format. A file's first record says which one it has."""

from collections.abc import Iterator
from typing import Any, Protocol

from memstore.importers.formats import api, claude_code, codex, messages, mini_swe_agent, swe_agent
from memstore.importers.items import Items


class Format(Protocol):
    NAME: str

    def recognises(self, record: Any) -> bool: ...

    def read(self, records: Iterator[Any]) -> Items: ...


HOSTS: tuple[Format, ...] = (claude_code, codex)
FORMATS: tuple[Format, ...] = (*HOSTS, mini_swe_agent, swe_agent, api, messages)
