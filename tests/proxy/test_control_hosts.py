"""Claude Code and Codex themselves, in the control group."""

import pytest

from memstore.proxy import keeper
from tests.proxy import test_real_hosts
from tests.proxy.checks import PIN, rows
from tests.proxy.conftest import Running
from tests.proxy.test_real_hosts import assert_each_logged_once, opened, work_and_compact

pytestmark = pytest.mark.slow
host, model = test_real_hosts.host, test_real_hosts.model


def test_a_control_session_keeps_its_sub_agent_and_its_hosts_own_compaction(host, model, monkeypatch):
    monkeypatch.setattr(keeper, "COMPACT_AT_BYTES", 75_000)
    proxy = Running(host.project / ".memstore", model, 15_000, control=1)
    model.subagent_script = ["It is sound."]
    work_and_compact(host, model, proxy, opening=host.delegate("Check the export."))
    assert model.refusals == [] and all(PIN in request.text for request in model.requests)
    assert "Numbers were printed" in (last := model.requests[-1].text) and "out1001" not in last
    with opened(host) as store:
        assert_each_logged_once(store, range(1, 49))
        sides = rows(store, "select side, count(*), count(distinct root) from control_sides group by side")
        assert sides == [("control", 2, 1)] and rows(store, "from folds") == []
