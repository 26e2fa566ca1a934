"""The stable start of a context, as a fold records it. schemas/fold.body.json describes the stored form."""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec import json

from memstore.context.memory.notebook import Notebook
from memstore.context.settings import Caps

VERSION = 3


@dataclass(frozen=True)
class Head:
    caps: Caps
    upto: int = 0  # the position that it was made at
    cut: int = 0  # recent events are those after this position
    folded: int = 0  # how many events are before the cut
    instructions: list[int] = field(default_factory=list)  # the positions of the logged ones that stand
    notebook: Notebook = field(default_factory=Notebook)
    covers: list[tuple[str, int, int]] = field(default_factory=list)  # a ref, and its first and last event
    history_tokens: int = 0  # of every event up to `upto`
    tokens_after: int = 0
    is_outdated: bool = False  # an earlier release made it, so it serves no new context

    @property
    def memory(self) -> list[str]:
        return self.notebook.texts

    def to_json(self) -> str:
        notebook, caps = self.notebook, self.caps
        stored = {
            "version": VERSION,
            "caps": {"message": caps.message, "user": caps.user, "group": caps.group, "page": caps.page},
            "upto": self.upto,
            "cut": self.cut,
            "folded": self.folded,
            "instructions": self.instructions,
            "memory": [notebook.settled, notebook.added, notebook.state],
            "recalled": notebook.recalled,
            "bar": notebook.bar,
            "history": notebook.history,
            "notes": notebook.notes,
            "notes_left_out": notebook.notes_left_out,
            "covers": self.covers,
            "history_tokens": self.history_tokens,
            "tokens_after": self.tokens_after,
        }
        return json.encode(stored).decode()

    @staticmethod
    def from_json(text: str) -> Head:
        stored = json.decode(text)
        settled, added, state = [*stored["memory"], "", "", ""][:3]
        listed = tuple(stored["history"]), tuple(stored["notes"]), stored["notes_left_out"]
        is_outdated = stored.get("version") != VERSION
        bar = None if is_outdated else stored["bar"]
        return Head(
            caps=Caps(**stored["caps"]),
            upto=stored["upto"],
            cut=stored["cut"],
            folded=stored["folded"],
            instructions=stored.get("instructions", []),
            notebook=Notebook(settled, added, state, bar, *listed, stored.get("recalled", "")),
            covers=[(ref, first, last) for ref, first, last in stored["covers"]],
            history_tokens=stored["history_tokens"],
            tokens_after=stored["tokens_after"],
            is_outdated=is_outdated,
        )
