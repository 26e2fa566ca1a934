"""One file as checked items. Its first record says which format it has."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from memstore.errors import InvalidInput
from memstore.importers.checking import Checked, Checker
from memstore.importers.formats import (
    api,
    claude_code,
    cline,
    cline_task,
    codex,
    gemini_cli,
    messages,
    mini_swe_agent,
    opencode,
    swe_agent,
)
from memstore.importers.formats.host import HostReader
from memstore.importers.formats.messages import refuse_foreign
from memstore.importers.items import Items, Line
from memstore.importers.source import Source
from memstore.model.messages import is_message
from memstore.recording.recorder import Recorder

# Claude Code leaves empty sessions, and a description beside each sub-agent's transcript.
_HOST_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl|agent-\w+\.(jsonl|meta\.json)")


class Format(Protocol):
    NAME: str

    def recognises(self, record: Any) -> bool: ...

    def read(self, records: Iterator[Any]) -> Items: ...


class GrowingFormat(Protocol):
    """A format that hooks also follow while its host writes it."""

    NAME: str

    @property
    def Reader(self) -> type[HostReader]: ...

    def recognises(self, record: Any) -> bool: ...


_GROWING: tuple[GrowingFormat, ...] = (claude_code, codex)
_NAMING: tuple[Format, ...] = (gemini_cli, opencode, cline)  # those that name their own sessions, as the hosts do
_FORMATS: tuple[Format, ...] = (*_NAMING, mini_swe_agent, swe_agent, api, cline_task, messages)


class Transcript:
    """Reading raises `InvalidInput` at the first bad record. With `guess`, any JSON with a type is a message."""

    def __init__(self, recorder: Recorder, path: Path, now: int, guess: bool) -> None:
        self.source, self._recorder, self._now, self._guess = Source(path), recorder, now, guess
        self.may_be_empty = bool(_HOST_FILE.fullmatch(path.name))
        self.is_from_host = False
        self._line = 0

    def read(self) -> Iterator[Checked]:
        self.source.passes_bad_lines = False
        lines = self._lines()
        first = list(itertools.islice(lines, 1))
        if not first or (self.may_be_empty and self.source.path.name.endswith(".meta.json")):
            return
        record, lines = first[0].record, itertools.chain(first, lines)
        if host := next((host for host in _GROWING if host.recognises(record)), None):
            name, items = host.NAME, self._from_host(host, lines)
            self.is_from_host = self.source.passes_bad_lines = True
        else:
            format = self._format(record)
            name, items, self.is_from_host = format.NAME, format.read(line.record for line in lines), format in _NAMING
        try:
            yield from Checker(self._recorder, self._now).check(items)
        except InvalidInput as error:
            raise (error if self._is_reading else self.source.error(self._line, error)) from None
        except (LookupError, TypeError, AttributeError) as error:
            cause = (
                f"the field {error} is missing"
                if isinstance(error, KeyError)
                else f"a field has the wrong type ({error})"
            )
            raise self.source.error(self._line, f"it is not as {name} writes it: {cause}") from None

    def _lines(self) -> Iterator[Line]:
        self._is_reading = True  # the source's own errors name their line already
        for number, record in self.source.records():
            self._line, self._is_reading = number, False
            yield Line(number, record)
            self._is_reading = True
        self._is_reading = False

    def _from_host(self, host: GrowingFormat, lines: Iterator[Line]) -> Items:
        reader = host.Reader(self.source.path, {})
        for self._line, record in reader.settle(lines, is_growing=False):
            yield from reader.read(record)
        yield from reader.finish(is_growing=False)

    def _format(self, record: Any) -> Format:
        found = next((format for format in _FORMATS if format.recognises(record)), None)
        try:
            refuse_foreign(None if found else record)
        except InvalidInput as error:
            raise self.source.error(self._line, error) from None
        if (
            found is None
            and self._guess
            and is_message(record.get("message", record) if isinstance(record, dict) else record)
        ):
            return messages
        if found is None:
            known = "; ".join([*(host.NAME for host in _GROWING), *(format.NAME for format in _FORMATS)])
            cause = f"it has no role, and the format is unknown. The known ones are: {known}"
            raise self.source.error(self._line, cause)
        return found
