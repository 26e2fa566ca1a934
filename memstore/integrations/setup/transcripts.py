"""Finding a project's sessions among all that the hosts have kept."""

import functools
import itertools
from contextlib import suppress
from pathlib import Path

from memstore.errors import MemstoreError
from memstore.importers.appending import CheckedEvent
from memstore.importers.keys import position_of, proxied_until
from memstore.importers.source import COMPRESSED, Source
from memstore.importers.transcript import Transcript
from memstore.integrations.hooks.project import project_root, worktrees
from memstore.integrations.hooks.settings import settings_file
from memstore.recording.recorder import Recorder
from memstore.storage.writer import fingerprint

_OPENING_RECORDS = 200


def transcripts_of(project: Path) -> list[Path]:
    """The oldest first, each before its sub-agents. A session belongs to the project in which it started."""
    claude, codex = (settings_file(host, None).parent for host in ("claude-code", "codex"))
    # The names of Claude Code's folders cannot tell `a/b` from `a-b`, so the records decide.
    files = [*claude.glob("projects/*/*.jsonl")]
    for folder, ending in itertools.product(("sessions", "archived_sessions"), ("", COMPRESSED)):
        files += (codex / folder).rglob(f"*.jsonl{ending}")
    removed = [worktree for worktree in worktrees(project) if not worktree.exists()]

    @functools.cache
    def is_ours(folder: str) -> bool:
        start = Path(folder)
        if any(map(start.is_relative_to, removed)):
            return True
        return start.is_absolute() and project_root(start, known=project) == project

    starts = sorted((*start, file) for file in files if (start := _start_of(file)) and is_ours(start[1]))
    helpers = "subagents/**/agent-*.jsonl"
    return [path for *_, file in starts for path in (file, *sorted(file.with_suffix("").glob(helpers)))]


def _start_of(file: Path) -> tuple[str, str] | None:
    """When and in which folder a session began."""
    with suppress(MemstoreError):
        source = Source(file)
        source.passes_bad_lines = True
        for _, record in itertools.islice(source.records(), _OPENING_RECORDS):
            fields = record.get("payload", record) if isinstance(record, dict) else None
            if isinstance(fields, dict) and isinstance(folder := fields.get("cwd"), str) and "\0" not in folder:
                return str(record.get("timestamp")), folder
    return None


def is_new_to(recorder: Recorder, path: Path) -> bool:
    """Whether a transcript's first event has never been logged."""
    with suppress(MemstoreError), recorder.log.read() as reader:
        for item in Transcript(recorder, path, recorder.log.now(), guess=False).read():
            if isinstance(item, CheckedEvent):
                session = f"{item.run.name}{item.run.suffix}"
                is_keyed = any(position_of(reader, session, key) for key in (item.event.key, item.former_key))
                is_copied = reader.key_position(fingerprint("shared", None, item.shared_id))
                return not (is_keyed or is_copied or item.event.ts <= proxied_until(reader, session))
    return False
