"""One file as checked items. Its first record says which format it has."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput
from memstore.importers.appending import Checked, Checker
from memstore.importers.formats import api, cline, cline_task, gemini_cli, messages, opencode, swe_agent
from memstore.importers.formats.claude_code import ClaudeCodeReader
from memstore.importers.formats.codex import CodexReader
from memstore.importers.formats.host import HostReader
from memstore.importers.items import FileRecord, Format, Items
from memstore.importers.source import Source
from memstore.model.messages import is_message
from memstore.recording.recorder import Recorder

# Claude Code leaves empty sessions, and a description beside each sub-agent's transcript.
_HOST_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl|agent-\w+\.(jsonl|meta\.json)")


_HOSTS = (ClaudeCodeReader, CodexReader)
_NAMING = (gemini_cli.FORMAT, opencode.FORMAT, cline.FORMAT)  # those that name their own sessions, as the hosts do
_FORMATS = (*_NAMING, swe_agent.MINI_FORMAT, swe_agent.FORMAT, api.FORMAT, cline_task.FORMAT, messages.FORMAT)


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
        if host := next((host for host in _HOSTS if host.recognises(record)), None):
            name, items = host.NAME, self._from_host(host, lines)
            self.is_from_host = self.source.passes_bad_lines = True
        else:
            format = self._format(record)
            name, items, self.is_from_host = format.name, format.read(line.record for line in lines), format in _NAMING
        try:
            yield from Checker(self._recorder, self._now).check(items)
        except InvalidInput as error:
            raise (error if self._is_reading else self.source.error(self._line, error)) from None
        except (LookupError, TypeError, AttributeError) as error:
            is_missing = isinstance(error, KeyError)
            cause = f"the field {error} is missing" if is_missing else f"a field has the wrong type ({error})"
            raise self.source.error(self._line, f"it is not as {name} writes it: {cause}") from None

    def _lines(self) -> Iterator[FileRecord]:
        self._is_reading = True  # the source's own errors name their line already
        for number, record in self.source.records():
            self._line, self._is_reading = number, False
            yield FileRecord(number, record)
            self._is_reading = True
        self._is_reading = False

    def _from_host(self, host: type[HostReader], lines: Iterator[FileRecord]) -> Items:
        reader = host(self.source.path, {})
        for self._line, record in reader.settle(lines, is_growing=False):
            yield from reader.read(record)
        yield from reader.finish(is_growing=False)

    def _format(self, record: Any) -> Format:
        if found := next((format for format in _FORMATS if format.recognises(record)), None):
            return found
        try:
            messages.refuse_foreign(record)
        except InvalidInput as error:
            raise self.source.error(self._line, error) from None
        if self._guess and is_message(record.get("message", record) if isinstance(record, dict) else record):
            return messages.FORMAT
        known = "; ".join([*(host.NAME for host in _HOSTS), *(format.name for format in _FORMATS)])
        raise self.source.error(self._line, f"it has no role, and the format is unknown. The known ones are: {known}")
