from contextlib import ExitStack

import httpx2
import pytest

from memstore.context.prefix import digest
from memstore.model.times import system_clock
from memstore.proxy.borrowing import BorrowedModels
from memstore.proxy.keeper import Keeper, Options
from memstore.proxy.running import Proxy
from memstore.services import Services
from tests.proxy.agents import AGENTS
from tests.support.upstream import Upstream
from tests.support.waiting import eventually


class Running:
    """A proxy in this process, with a handle of its own on the test's store."""

    def __init__(
        self,
        path,
        upstream,
        budget=3000,
        redact=False,
        url=None,
        clock=system_clock,
        team=None,
        borrows=None,
        **options,
    ):
        self.upstream, self.warnings, self._stack = upstream, [], ExitStack()
        models = borrows and BorrowedModels(borrows, False, self.warnings.append)
        self.services = self._stack.enter_context(
            Services(path, sync=False, redact=redact, clock=clock, summarizer=models)
        )
        urls = {"openai": f"{url or upstream.url}/v1", "anthropic": url or upstream.url, "gemini": url or upstream.url}
        self.proxy = Proxy(self.services, Options(budget, **options), urls, 0, self.warnings.append, team)
        self.urls, self.stop = self.proxy.base_urls, self._stack.close
        self._stack.enter_context(self.proxy.running())
        self.http = self._stack.enter_context(httpx2.Client(timeout=60))

    def wait_until_idle(self):
        eventually(lambda: not self.proxy._server.server_state.tasks)

    def summarise(self, force=False):
        """Once every answer has been counted, which is when its key is lent."""
        self.wait_until_idle()
        return self.services.upkeep.compact(force)

    def chat(self, *contents, headers=None, **fields):
        """The user's messages and the assistant's, by turns."""
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]
        body = {"model": "m", "messages": messages, **fields}
        return self.http.post(f"{self.urls['openai']}/chat/completions", json=body, headers=headers)


@pytest.fixture(autouse=True)
def foreseen(monkeypatch):
    """The requests that went out before they were logged. Each must be what `fit` then gave, cache marks aside."""
    found, shape = [], Keeper._shape

    def checked(keeper, exchange, *added):
        early = exchange.fitted if exchange.is_ahead else None
        shape(keeper, exchange, *added)
        if early and exchange.place:
            found.append((early, exchange.fitted))

    monkeypatch.setattr(Keeper, "_shape", checked)
    yield found
    for early, fitted in found:
        assert ([*map(digest, early.messages)], early.system) == ([*map(digest, fitted.messages)], fitted.system)
        assert early.tokens >= 0.98 * fitted.tokens  # a rehearsed request has its fillers' until it is logged


@pytest.fixture
def upstream():
    with Upstream().served() as upstream:
        yield upstream


@pytest.fixture
def start(store, upstream):
    with ExitStack() as stack:

        def start(**options):
            running = Running(store.path, upstream, **options)
            stack.callback(running.stop)
            return running

        yield start


@pytest.fixture
def proxy(start):
    return start()


@pytest.fixture(params=AGENTS, ids=lambda kind: kind.FORMAT)
def kind(request):
    return request.param
