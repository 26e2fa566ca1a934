"""Claude Code and Codex themselves, in the control group."""

import re

import pytest

from memstore.proxy import keeper
from tests.proxy import test_real_hosts
from tests.proxy.checks import PIN, rows
from tests.proxy.conftest import Running
from tests.proxy.test_real_hosts import assert_each_logged_once, opened, steps
from tests.support.hosts import Codex

pytestmark = pytest.mark.slow
host, model = test_real_hosts.host, test_real_hosts.model


def test_a_control_session_keeps_its_sub_agent_and_its_hosts_own_compaction(host, model, monkeypatch):
    monkeypatch.setattr(keeper, "COMPACT_AT_BYTES", 75_000)
    proxy, work = Running(host.project / ".memstore", model, 15_000, control=1), steps(host, model, range(1, 49))

    def answer(request):
        if re.search("TEXT ONLY|CHECKPOINT COMPACTION", request.text):
            return "<summary>Numbers were printed.</summary>"
        return work.pop(0)(request) if work else "Done."

    model.script, model.subagent_script = [*host.delegate("Check the export."), *[answer] * 30], ["It is sound."]
    host.point_at(proxy.urls["anthropic"])
    if isinstance(host, Codex):
        config = host.settings / "config.toml"
        config.write_text(config.read_text().replace("/anthropic/v1", "/openai"))
    try:
        host.run("Find the rounding fault.", timeout=300)
    finally:
        proxy.stop()
    assert model.refusals == [] and not work and all(PIN in request.text for request in model.requests)
    assert "Numbers were printed" in (last := model.requests[-1].text) and "out1001" not in last
    with opened(host) as store:
        assert_each_logged_once(store, range(1, 49))
        sides = rows(store, "select side, count(*), count(distinct root) from control_sides group by side")
        assert sides == [("control", 2, 1)] and rows(store, "from folds") == []
