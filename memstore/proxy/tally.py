"""Counting the tokens that were sent, against those that the callers' own requests held."""

import threading
from dataclasses import dataclass, field

from memstore.context.request import CallersParts
from memstore.context.settings import Settings
from memstore.context.system import system_part
from memstore.proxy.turn import Turn


@dataclass
class Tally:
    requests: int = 0
    given: int = 0
    sent: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, turn: Turn, settings: Settings, sent: int | None) -> None:
        """`sent` is None for a request that went as it came."""
        given = system_part(settings, CallersParts(turn.fixed, (), turn.system), (), "", may_cut=False).tokens
        given += sum(message.tokens for message in turn.messages)
        with self._lock:
            self.requests += 1
            self.given += given
            self.sent += given if sent is None else sent

    def report(self, is_shadow: bool) -> str:
        if not self.requests:
            return (
                "no conversation came through the proxy. A client bypasses it if its own code or settings give"
                " a base URL, or if it uses Bedrock or Vertex."
            )
        requests, saved = f"{self.requests:,} request{'' if self.requests == 1 else 's'}", self.given - self.sent
        change = f"saved {saved:,} ({saved / self.given:.0%})" if saved >= 0 else f"saved 0, as memory added {-saved:,}"
        if is_shadow:
            return f"sent {self.given:,} tokens in {requests}, unchanged, and would have {change}"
        return f"sent {self.sent:,} tokens in {requests}, and {change}"
