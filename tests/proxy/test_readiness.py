import json

from memstore.context.recent import Recent
from memstore.proxy import wires
from memstore.proxy.keeper import Keeper, Options
from memstore.storage.reader import Reader
from tests.support.messages import user, work


def test_after_an_answer_the_next_request_reads_no_event_and_renders_only_its_own_step(store, monkeypatch):
    warnings, rendered, render = [], [], Recent._render
    keeper, history = Keeper(store._services, Options(8000), "secret", warnings.append), [user("Start."), *work(3)]

    def begin():
        body = json.dumps({"model": "m", "messages": history}).encode()
        return keeper.begin(*wires.route("openai", "/chat/completions"), {}, body)

    for step in range(3, 5):
        exchange, (call, result) = begin(), work(1, step)
        keeper.finish(exchange, {"choices": [{"index": 0, "message": call, "finish_reason": "tool_calls"}]})
        keeper.release(exchange)
        keeper.get_ready(exchange)
        history += [call, result]
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "events", None)
        patch.setattr(Recent, "_render", lambda *given: rendered.append(given) or render(*given))
        exchange = begin()
    assert exchange.is_ahead and exchange.fitted.messages == history and len(rendered) == 1 and not warnings
