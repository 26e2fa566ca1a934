"""One request of a client's, and all that is known of it while it is under way."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

from memstore.model.messages import Json
from memstore.proxy.control import Side
from memstore.proxy.filing import Place
from memstore.proxy.marks import ASKED, Marks
from memstore.proxy.tally import Round
from memstore.proxy.trimming import Fitted
from memstore.proxy.turn import Turn


@dataclass
class Exchange:
    """It may take several calls to the model."""

    turn: Turn  # as it came
    budget: int
    place: Place | None = None  # None while the store fails
    fitted: Fitted | None = None  # None if the request goes as it came
    # The memory tools in the last request sent. Its answer may arrive while `fitted` is being made again.
    lookup_names: list[str] = field(default_factory=list)
    warning: str | None = None
    responses: list[Json] = field(default_factory=list)  # all but the last only called the memory tools
    detour: int = 0  # the messages of those calls and their results
    rounds: list[Round] = field(default_factory=list)  # that have been answered
    side: Side | None = None  # in the trial that --control runs
    retries: int = 0
    wants_compaction: bool = False
    is_reduced: bool = False  # after the upstream found it too long
    is_ahead: bool = False  # of the log, which has yet to catch up
    is_released: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def marks(self) -> Marks:
        return Marks(self.turn)

    @property
    def session(self) -> str:
        if self.place:
            return self.place.target.name
        return self.turn.session or self.marks.of_start(ASKED, len(self.marks.said)).hex()

    @property
    def is_changed(self) -> bool:
        fitted, turn = self.fitted, self.turn
        if fitted is None:
            return False
        is_same = fitted.messages == turn.messages and (fitted.system or None) == (turn.system or None)
        return bool(fitted.lookups or fitted.fields) or not is_same

    @property
    def is_control(self) -> bool:
        return bool(self.side and self.side.is_control)

    @property
    def shown(self) -> Json | None:
        """The response that the client gets, unless that is the upstream's own."""
        return self.turn.wire.joined(self.responses, self.lookup_names) if self.detour else None
