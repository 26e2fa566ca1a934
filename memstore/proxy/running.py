"""A proxy on a port: one person's on loopback, or a team's."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2
import uvicorn

from memstore.model.tokens import encoding
from memstore.proxy import upstreams
from memstore.proxy.access import read_key, read_secret
from memstore.proxy.borrowing import BorrowedModels
from memstore.proxy.entrance import Entrance
from memstore.proxy.exchange import Exchange
from memstore.proxy.keeper import Keeper, Options
from memstore.proxy.relay import Relay
from memstore.proxy.wires.wire import TURN
from memstore.server.connections import allow_more_connections, config_for, listen, origin_of
from memstore.server.gate import Checkpoint
from memstore.services import Services

_GRACE_SECONDS = 10
_SUMMARY_SECONDS = 10  # at the end, for a summary under way
_PAST_BYTES = 12 * 2**20  # a fold that reads its summaries again takes far less than the model call after it
_QUIET_SECONDS = 60  # before a warning is repeated


class Team(NamedTuple):
    """Where a proxy listens that takes the server's tokens."""

    host: str
    allowed_hosts: Sequence[str] = ()


class Proxy:
    """The port is bound at once, so requests queue until it runs."""

    def __init__(
        self,
        services: Services,
        options: Options,
        urls: Mapping[str, str],
        port: int,
        warn: Callable[[str], None],
        team: Team | None = None,
        drain_seconds: int = _GRACE_SECONDS,
    ) -> None:
        self.secret, self._warn, self._warned = read_secret(services.layout.proxy_secret), warn, dict[str, float]()
        self.upstreams, self._services = upstreams.choose(urls, self.secret), services
        services.views.keep_pasts_within(_PAST_BYTES)
        key, self._team = read_key(services.log, self.secret), team
        self._keeper = self._confined = Keeper(services, options, key, self._warn_seldom)
        if team:
            self._confined = Keeper(services.confined, options, key, self._warn_seldom)
            self._confined.tally = self._keeper.tally
        self._relay = relay = Relay(self._keeper, self._confined, self.upstreams, self._warn_seldom, self._summarise)
        checkpoint = Checkpoint(services.log, team.allowed_hosts) if team else None
        self._socket = listen(team.host, port) if team else listen("127.0.0.1", port, "--port")
        self.origin = origin_of(self._socket)
        entrance = Entrance(relay, services, self.secret, checkpoint)
        # The relay says what goes wrong, with no URL in it, and passes on the upstream's date.
        config = config_for(entrance, drain_seconds, interface="asgi3", log_level="critical", date_header=False)
        self._server, self._report = uvicorn.Server(config), ""

    @property
    def base_urls(self) -> dict[str, str]:
        """For each provider's clients. A team's have a word in the place of each caller's token."""
        return {name: f"{self.origin}/{'TOKEN' if self._team else self.secret}/{name}" for name in self.upstreams}

    def describe_upstreams(self) -> str:
        """By their hosts alone, since a URL may hold a key."""
        return " and ".join(urlsplit(url).netloc for url in self.upstreams.values())

    def report(self) -> str:
        """What the requests cost, once it has stopped."""
        return self._report

    @contextmanager
    def running(self) -> Iterator[None]:
        """Answer requests on a thread. At the end, those under way get some seconds to finish."""
        thread = threading.Thread(target=self._run, name="proxy")
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            while thread.is_alive():  # a signal that reaches another thread would not end an endless wait
                thread.join(0.2)
            for keeper in {self._keeper, self._confined}:
                keeper.close()
            self._wait_for_summary()
            self._report = self._keeper.tally.report()  # while the store is open

    def stop_draining(self) -> None:
        """Wait no longer for the requests under way."""
        self._server.force_exit = True

    def _wait_for_summary(self) -> None:
        """It is being paid for. An interrupt ends only the wait, so that the report and the exit code follow."""
        with suppress(KeyboardInterrupt):
            for second in range(_SUMMARY_SECONDS):
                if self._services.upkeep.finish_summary(0 if self._server.force_exit else 1):
                    return
                if second == 0:
                    self._warn(f"waiting up to {_SUMMARY_SECONDS} seconds for a summary; Ctrl-C skips it")
        self._warn("a summary was left unfinished, so its cost is unknown")

    def _summarise(self, exchange: Exchange, url: httpx2.URL, headers: Mapping[str, str]) -> None:
        """The client has its answer, and the summariser's worker has until the next fold."""
        services, upkeep = self._services, self._services.upkeep
        if exchange.place and exchange.turn.kind == TURN and upkeep.summarizer:
            if isinstance(upkeep.summarizer, BorrowedModels):
                upkeep.summarizer.borrow(services.recorder, exchange.session, exchange.turn, url, headers)
            upkeep.wake_summarizer()

    def _run(self) -> None:
        encoding()  # now, or each of the first requests would load its own copy
        allow_more_connections()
        with self._socket, self._relay.threads:
            self._server.run([self._socket])

    def _warn_seldom(self, warning: str) -> None:
        now = time.monotonic()
        self._warned = {text: when for text, when in self._warned.copy().items() if now - when < _QUIET_SECONDS}
        if warning not in self._warned:
            self._warned[warning] = now
            self._warn(warning)
