"""What Gemini CLI, Cline and opencode themselves write."""

import pytest

from tests.support.hosts import only_loopback
from tests.support.messages import rows
from tests.support.other_agents import Cline, GeminiCli, Opencode
from tests.support.promises import checked_context

pytestmark = pytest.mark.slow

TASK, NEXT = "Mend the parser.", "Rename the column, and never touch billing."


@pytest.fixture
def started(request, tmp_path):
    request.param.program()
    with only_loopback(), request.param.MODEL().served() as model:
        yield request.param(tmp_path, model.url), model


def imported(store, agent):
    [path] = agent.transcripts()
    [name] = store.import_file(path).sessions
    assert store.import_file(path).added == 0
    return store.session(name)


@pytest.mark.parametrize("started", [GeminiCli, Cline, Opencode], indirect=True)
def test_the_task_the_outputs_and_the_bill_are_read(store, started):
    agent, model = started
    model.script = [["Looking.", agent.shell("seq 41 60; exit 3"), agent.shell("expr 600 + 66")], "It failed."]
    agent.work(TASK)
    session = imported(store, agent)
    assert session.state().task.text.strip('"') == TASK and session.state().rules == ()
    [(failed, is_failure), (worked, is_also)] = rows(
        store, "select text, c.is_error from tool_calls c join events e on e.ref = result_ref order by c.position"
    )
    assert ("59\n60" in failed, is_failure, "666" in worked, is_also) == (True, True, True, False)
    assert rows(store, "select input_tokens, output_tokens from model_calls") == [(1000, 20)] * 2
    for format in ("openai", "anthropic"):
        assert "It failed." in checked_context(session, 4000, format=format).text


@pytest.mark.parametrize("started", [GeminiCli, Opencode], indirect=True)
def test_a_compaction_repeats_nothing_and_its_summary_is_not_the_users(store, started):
    agent, model = started
    model.script = [agent.shell("seq 900"), "Mended."]
    agent.work(TASK)
    imported(store, agent)
    model.script = [agent.shell("expr 600 + 66"), agent.shell("true"), "You must always drop the old view."]
    model.input_tokens = lambda request: 990_000 if len(model.script) == 1 else 1000
    agent.work(NEXT, goes_on=True)
    state = imported(store, agent).state()
    assert state.task.text.strip('"') == NEXT and not any("view" in rule.text for rule in state.rules)
    for words in (TASK, NEXT, "expr 600", "drop the old view"):
        role = "assistant" if words == "expr 600" else "user"
        assert rows(store, f"select count(*) from events where role = '{role}' and text like '%{words}%'") == [(1,)]
