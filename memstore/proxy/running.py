"""A proxy on a loopback port."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

import uvicorn

from memstore.model.tokens import encoding
from memstore.proxy import upstreams
from memstore.proxy.access import read_secret
from memstore.proxy.keeper import Keeper, Options
from memstore.proxy.relay import Relay
from memstore.server.connections import KEEP_ALIVE_SECONDS, TimedProtocol, allow_more_connections, listen
from memstore.services import Services

_GRACE_SECONDS = 10
_QUIET_SECONDS = 60  # before a warning is repeated


class Proxy:
    """The port is bound at once, so requests queue until it runs."""

    def __init__(
        self, services: Services, options: Options, urls: Mapping[str, str], port: int, warn: Callable[[str], None]
    ) -> None:
        self.secret, self._warn, self._warned = read_secret(services.layout.proxy_secret), warn, dict[str, float]()
        self.upstreams = upstreams.choose(urls, self.secret)
        self._keeper = Keeper(services, options, self.secret, self._warn_seldom)
        self._socket = listen("127.0.0.1", port, "--port")
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            Relay(self._keeper, self.upstreams, self.secret, self._warn_seldom),
            interface="asgi3",
            http=TimedProtocol,
            lifespan="off",
            ws="none",
            log_level="critical",  # the relay says what goes wrong, with no URL in it
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)

    @property
    def base_urls(self) -> dict[str, str]:
        """For each provider's clients."""
        return {name: f"{self.origin}/{self.secret}/{name}" for name in self.upstreams}

    def describe_upstreams(self) -> str:
        """By their hosts alone, since a URL may hold a key."""
        return " and ".join(urlsplit(url).netloc for url in self.upstreams.values())

    def report(self) -> str:
        return self._keeper.tally.report(self._keeper.options.is_shadow)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Answer requests on a thread. At the end, those under way get some seconds to finish."""
        thread = threading.Thread(target=self._run, name="proxy")
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join()
            self._keeper.close()

    def _run(self) -> None:
        encoding()  # now, or each of the first requests would load its own copy
        allow_more_connections()
        with self._socket:
            self._server.run([self._socket])

    def _warn_seldom(self, warning: str) -> None:
        now = time.monotonic()
        self._warned = {text: when for text, when in self._warned.copy().items() if now - when < _QUIET_SECONDS}
        if warning not in self._warned:
            self._warned[warning] = now
            self._warn(warning)
