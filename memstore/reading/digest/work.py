"""What the agent did to each file, and how each command fared."""

from __future__ import annotations

from typing import NamedTuple


class FileUse(NamedTuple):
    reads: int
    changes: int
    position: int  # of the last change, else of the last read
    number: int  # of the last use

    def plus(self, other: FileUse) -> FileUse:
        last = max(self, other, key=lambda use: (use.changes > 0, use.position))
        number = max(self.number, other.number)
        return FileUse(self.reads + other.reads, self.changes + other.changes, last.position, number)


class Command(NamedTuple):
    """A call or observation, with all its repeats."""

    kind: str  # test, run, change, look, call or seen
    label: str
    times: int
    position: int
    failed_at: int = 0
    error: str = ""
    passed_at: int = 0

    def plus(self, other: Command) -> Command:
        failure = max(self, other, key=lambda command: command.failed_at)
        position, passed_at = max(self.position, other.position), max(self.passed_at, other.passed_at)
        times = self.times + other.times
        return Command(self.kind, self.label, times, position, failure.failed_at, failure.error, passed_at)

    @property
    def is_failing(self) -> bool:
        return self.failed_at > self.passed_at
