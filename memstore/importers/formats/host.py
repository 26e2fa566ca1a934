"""What the readers of Claude Code and Codex share. Hooks follow those hosts' files as they grow."""

from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from memstore.importers.items import Described, FileRecord, Items, Rewound, Run, Said
from memstore.importers.keys import tool_key
from memstore.model.messages import Json


class HostReader:
    """Reads one file. A new reader with the same `state` goes on where this one stopped.

    The state is saved as JSON where `forget` does not reach, so it never holds what was said.
    """

    NAME: str

    def __init__(self, path: Path, state: Json) -> None:
        self.path, self.state = path, state
        self.turns = Turns(state.setdefault("turns", {"all": [], "current": -1}))

    @staticmethod
    def recognises(record: Any) -> bool:
        raise NotImplementedError

    def settle(self, lines: Iterator[FileRecord], is_growing: bool) -> Iterator[FileRecord]:
        """Each line, once those after it have shown what it means. In a growing file the last may have to wait."""
        raise NotImplementedError

    def read(self, record: Json) -> Items:
        raise NotImplementedError

    def finish(self, is_growing: bool) -> Items:
        return iter(())

    def next_tool_key(self, run: Run, part: str, call_id: object) -> str:
        uses, name = self.state.setdefault("uses", {}), f"{run.suffix} {tool_key(part, call_id)}"
        uses[name] = uses.get(name, 0) + 1
        return tool_key(part, call_id, uses[name] - 1)

    def placed(self, said: Said, folder: object, branch: object) -> Items:
        """The event, with the folder and the branch in its meta if either has changed."""
        places = self.state.setdefault("places", {})
        before = places.get(said.run.suffix, {})
        given = {"folder": folder, "branch": branch}
        now = before | {key: value for key, value in given.items() if isinstance(value, str) and value}
        # A `cd` into a subfolder is no move.
        is_inside = "folder" in before and PurePath(now["folder"]).is_relative_to(before["folder"])
        if now == before or (is_inside and now.get("branch") == before.get("branch")):
            yield said
        else:
            places[said.run.suffix] = now
            yield said._replace(meta=now)
            yield Described(said.run, now)

    def go_back(self, run: Run, key: str, turn: int) -> Items:
        dropped, resumed = self.turns.go_to(turn)
        if dropped or resumed:
            self.state.pop("places", None)  # the event that named the place may be among those dropped
            yield Rewound(run, key, dropped, resumed)


class Turns:
    """The tree of a session's turns, each of which starts with a prompt. Its root is -1."""

    def __init__(self, state: Json) -> None:
        self._state, self._all = state, state["all"]  # each turn's parent, and the keys of its first and last events

    @property
    def current(self) -> int:
        return int(self._state["current"])

    def begin(self, key: str) -> None:
        self._all.append([self.current, key, key])
        self._state["current"] = len(self._all) - 1

    def extend(self, key: str) -> None:
        if self._all and self.current == len(self._all) - 1:
            self._all[-1][2] = key

    def leading_to(self, turn: int) -> list[int]:
        """The turn and those before it, the latest first."""
        path = []
        while turn >= 0:
            path.append(turn)
            turn = self._all[turn][0]
        return path

    def go_to(self, turn: int) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
        """Return the spans that no longer stand, and those that stand again."""
        if turn == self.current:
            return [], []
        old, new = set(self.leading_to(self.current)), set(self.leading_to(turn))
        self._state["current"] = turn
        return self._spans(old - new), self._spans(new - old)

    def _spans(self, turns: set[int]) -> list[tuple[str, str]]:
        return [(self._all[turn][1], self._all[turn][2]) for turn in sorted(turns)]
