import threading

import httpx
import pytest

from memstore.server import tokens
from memstore.server.app import Server
from memstore.server.limits import Limits


class Client(httpx.Client):
    """`send_json` and `read` return the answer, or an error's code and message if `fails`."""

    def send_json(self, path, fails=None, **body):
        return self._checked(self.post(f"/v1/{path}", json=body), fails)

    def read(self, path, fails=None, **params):
        return self._checked(self.get(f"/v1/{path}", params=params), fails)

    def _checked(self, response, fails):
        assert response.json().get("error", {}).get("code") == fails, response.text
        assert response.is_success == (fails is None)
        return response.json()["error"]["message"] if fails else response.json()


class Running:
    """A real server on a free loopback port."""

    def __init__(self, store, hosts=(), **limits):
        self.store, self._clients = store, []
        self._server = Server(store._services, "127.0.0.1", 0, hosts, Limits(**limits))
        self.url = self._server.url
        self._thread = threading.Thread(target=self._server.run)
        self._thread.start()

    def token(self, role, group=None):
        return tokens.create(self.store._log, f"{role}-{len(tokens.listing(self.store._log))}", role, group)

    def client(self, role=None, group=None):
        headers = {"Authorization": f"Bearer {self.token(role, group)}"} if role else {}
        self._clients.append(Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False))
        return self._clients[-1]

    def stop(self):
        for client in self._clients:
            client.close()
        self._server.stop()
        self._thread.join()


@pytest.fixture
def serve(open_store):
    started = []

    def serve(store, **options):
        started.append(Running(store, **options))
        return started[-1]

    yield serve
    for server in started:
        server.stop()


@pytest.fixture
def server(serve, store):
    return serve(store)


@pytest.fixture
def operator(server):
    return server.client("operator")


@pytest.fixture
def agent(server):
    return server.client("agent")


@pytest.fixture
def reader(server):
    return server.client("reader")
