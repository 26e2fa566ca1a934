import threading
from concurrent.futures import ThreadPoolExecutor

from memstore.proxy import relay
from memstore.proxy.keeper import Keeper
from tests.support.waiting import eventually


def test_large_bodies_are_not_read_while_no_thread_is_free(proxy, upstream, monkeypatch):
    is_free, read, begin, read_body = threading.Event(), [], Keeper.begin, relay.read_body
    monkeypatch.setattr(Keeper, "begin", lambda *given: is_free.wait() and begin(*given))
    monkeypatch.setattr(relay, "read_body", lambda *given: read.append(given) or read_body(*given))
    with ThreadPoolExecutor(8) as pool:
        try:
            answers = [pool.submit(proxy.chat, f"Short {number}.") for number in range(3)]
            eventually(lambda: proxy.proxy._relay._jobs == 3)
            answers += [pool.submit(proxy.chat, f"Long {number}.", user="x" * 2**19) for number in range(4)]
            eventually(lambda: len(proxy.proxy._relay._line._waiters or ()) == 3)
            assert len(read) == 3
        finally:
            is_free.set()
    assert [answer.result().status_code for answer in answers] == [200] * 7
