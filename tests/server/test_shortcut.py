import json

import pytest

from tests.support.messages import user

REQUESTS = [
    ("events", {"session": "acme/a", "message": user("hello"), "key": "once"}),
    ("events", {"session": "a", "group": "other", "message": user("hello"), "key": "once"}),
    ("events", {"session": "acme/a", "message": 3}),
    ("events", {"session": "acme/a", "message": "x", "unknown": 1}),
    ("context", {"session": "acme/a", "budget": 500}),
    ("context", {"session": "acme/a", "budget": 1}),
    ("context", {"session": "acme/a", "budget": "500"}),
]


@pytest.mark.parametrize(("role", "group"), [("reader", None), ("agent", None), ("agent", "acme")])
def test_the_shortcut_answers_as_the_full_route_does(server, role, group):
    client = server.client(role, group)
    for path, body in REQUESTS:
        quick = client.post(f"/v1/{path}", json=body)
        full = client.post(f"/v1/{path}", content=iter([json.dumps(body).encode()]))  # with no length
        assert (quick.status_code, quick.json()) == (full.status_code, full.json())
        assert quick.headers.keys() == full.headers.keys()


def test_a_valid_step_solves_no_dependencies_and_is_counted(server, operator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("fastapi.routing.solve_dependencies")
        operator.send_json("events", session="a", message=user("hello"))
        assert operator.send_json("context", session="a", budget=500)["messages"] == [user("hello")]
    counted = operator.get("/metrics").text
    assert all(f'memstore_requests_total{{route="{name}",status="200"}} 1' in counted for name in ("log", "context"))
