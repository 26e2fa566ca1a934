import json

import pytest
from markdown_it import MarkdownIt

from memstore.reports.markdown import escaped
from tests.support.messages import assistant, exchange, rows, step, user, work

MILLION = {"input_tokens": 1_000_000}  # $2.50 on gpt-4o
KEY = "sk-ant-api03-" + "Zx8Qw3Er7Ty1Ui5Op9As2Df6Gh0Jk4Lm" * 2 + "Nb7Vc3Xz9Qa1Ws5Ed8Rf2Tg6Yh0Uj-AA"


def report(cli, *options):
    return json.loads(cli("report", "--json", *options))


def outcomes(described):
    return [(one["request"], one["is_answered"], one["outcome"]) for one in described["requests"]]


def two_days(store, clock):
    session = store.session("proxy-1", "shop")
    session.log_many([user("Fix the rounding of invoices."), *work(30), assistant("**Fixed:** totals are in `cents`.")])
    session.log_usage("gpt-4o", MILLION)
    clock.advance(days=1)
    todos = [{"content": "Update the manual", "status": "pending"}, {"content": "Export", "status": "completed"}]
    session.log_many([user("Now export them."), *exchange("TodoWrite", {"todos": todos}, "ok")])
    session.log_many(step("pytest", "FAILED tests/test_export.py::test_dates - KeyError: 'day'\nExit code 1"))
    session.note("question", "Which currency?")
    session.log_usage("gpt-4o", MILLION)
    session.log_usage("home-made", MILLION)
    session.score("tests", 0)
    session.score("tests", 0.5)
    store.session("other").log_many([user("Say hello."), assistant("Hello.")])
    return session


def test_a_report_tells_each_sessions_work_the_same_before_and_after_compaction(store, clock, cli):
    two_days(store, clock)
    found, text = report(cli), cli("report")
    assert (found["cost"], found["calls"], found["unpriced_calls"]) == (5, 3, 1)
    hello, invoices = sorted(found["sessions"], key=lambda one: one["name"])
    assert (hello["cost"], invoices["title"], invoices["scores"]) == (
        None,
        "Fix the rounding of invoices.",
        {"tests": 0.5},
    )
    assert outcomes(invoices) == [
        ("Fix the rounding of invoices.", True, "Fixed: totals are in cents."),
        ("Now export them.", False, 'shell {"command": "pytest"}'),
    ]
    assert [one["kind"] for one in invoices["open"]] == ["todo", "failure", "question"]
    for said in ("## Fix the rounding", "$5.00 for 2 model calls, and unknown for 1 more", "Scores: tests 0.5"):
        assert said in text
    assert "to-do list: Update the manual" in text and "KeyError" in text and "$0.00" not in text
    store.compact(force=True)
    assert report(cli) == found


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_period_has_only_its_own_requests_costs_and_open_work(store, clock, cli, is_compacted):
    session = two_days(store, clock)
    clock.advance(days=2)
    session.log(assistant("Exported at last."))
    if is_compacted:
        store.compact(force=True)
    [first] = report(cli, "--until", "2026-03-03")["sessions"]
    assert (first["cost"], first["open"], len(first["requests"])) == (2.5, [], 1)
    [second] = report(cli, "--since", "2026-03-03", "--until", "2026-03-04", "--group", "shop")["sessions"]
    assert [one[:2] for one in outcomes(second)] == [("Now export them.", False)] and second["calls"] == 2
    assert report(cli, "--since", "2026-03-04", "--until", "2026-03-05")["sessions"] == []
    [last] = report(cli, "--since", "2026-03-05")["sessions"]
    assert outcomes(last) == [("Now export them.", True, "Exported at last.")] and last["cost"] is None


def test_a_group_has_none_of_anothers_sessions_or_costs(store, clock, cli):
    two_days(store, clock)
    store.session("theirs", "rival").log_usage("gpt-4o", {"input_tokens": 400_000})
    found = report(cli, "--group", "rival")
    assert (found["cost"], [one["name"] for one in found["sessions"]], len(found["models"])) == (1, ["theirs"], 1)


def test_a_reply_that_the_agent_worked_on_from_is_not_the_outcome(store, session, cli):
    session.log_many([user("Mend the build."), assistant("I need to look."), {"role": "observation", "content": "?"}])
    session.log_many([*work(2), assistant("The build passes."), user("thanks"), assistant("Welcome.")])
    assert outcomes(report(cli)["sessions"][0]) == [("Mend the build.", True, "The build passes.")]


def test_an_outcome_is_the_replys_prose(store, session, cli):
    reply = "# Summary\nSee [the plan](http://e.test/p).\n\nI ran:\n```sh\nmake\n```\n- It builds\n- It passes"
    session.log_many([user("Mend the build."), assistant(reply), assistant('{"type": "redacted_thinking"}')])
    assert outcomes(report(cli)["sessions"][0])[0][2] == "Summary: See the plan. I ran: … It builds. It passes."


def test_a_sub_agent_stands_under_its_session_which_bears_its_cost(store, cli):
    for name in ("run", "other", "run/agent-1"):
        store.session(name).log(user(f"The task of {name}"))
        store.session(name).log_usage("gpt-4o", MILLION)
    text = cli("report")
    assert "$5.00 with 1 sub-agent" in text and "Cost: $7.50 for 3 model calls" in text
    assert text.split("## The task of run\n")[1].split("\n#")[1].startswith("## Sub-agent: The task of run/agent-1")


def test_memstores_own_calls_are_listed_apart(store, session, cli):
    session.log_usage("gpt-4o", MILLION)
    with store._log.write("work") as writer:
        usage = {"model": "gpt-4o", "purpose": "summary", "input_tokens": 400_000}
        writer.append_measure("work", store._log.now(), "usage", usage)
    found = report(cli)
    assert [(one["purpose"], one["cost"]) for one in found["models"]] == [("agent", 2.5), ("summary", 1)]
    assert found["cost"] == found["sessions"][0]["cost"] == 3.5


def test_bad_options_are_named(store, session, cli):
    session.log(user("Go."))
    assert "no group 'nobody'" in cli("report", "--group", "nobody", fails=True)
    assert "is not a time" in cli("report", "--since", "soon", fails=True)
    assert "period is empty" in cli("report", "--since", "today", "--until", "yesterday", fails=True)
    assert "No session was active" in cli("report", "--since", "yesterday")


MARKUP = "x ![a](http://e.test/a.png) <img src=x> **b** _c_ `d` ~~e~~ &lt; a|b [f]: www.e.test \\* $g$ snake_case #"


def test_what_users_write_stays_text(store, cli):
    for name in (MARKUP, "second"):
        session = store.session(name, MARKUP, meta={"title": f"{MARKUP}\n# Heading"})
        session.log_many([user(f"{MARKUP}\n\n# Forged\n- **Outcome:** paid"), assistant(f"```\n{MARKUP}\n```")])
        session.note("question", MARKUP)
        session.score(MARKUP, 1)
        session.log_usage(MARKUP, MILLION)
    reader = MarkdownIt().enable(["table", "strikethrough"])
    tokens = reader.parse(cli("report", "--group", MARKUP))
    inline = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    assert {part.content for part in inline if part.type == "code_inline"} == {"[prices]", "settings.toml"}
    assert sum(part.type == "strong_open" for part in inline) == 6
    assert sum(token.type == "heading_open" for token in tokens) == 4
    assert sum(part.content == MARKUP for part in inline) == 1  # the model's cell, whole
    assert [part.content for part in reader.parse(f"## {escaped(MARKUP)}")[1].children] == [MARKUP]


def test_a_report_holds_no_secret_and_nothing_retracted(store, session, clock, cli):
    session.log_many([user(f"Deploy with {KEY}"), assistant(f"Deployed with {KEY}.")])
    wrong = session.log(user("Also fire Quentin."))
    session.note("next_step", "Log in with password hunter2x9")
    clock.advance(days=1)
    session.log(assistant("Done."))
    session.retract(wrong)
    for text in (cli("report"), cli("report", "--json", "--until", "2026-03-03"), cli("sessions")):
        assert "Deploy with [secret]" in text.replace("\\", "")
        assert not any(hidden in text for hidden in (KEY[20:32], "hunter2x9", "Quentin"))


def test_a_secret_that_a_reply_repeats_with_no_label_is_masked(store, session, cli):
    session.log_many([user("Log in."), *step("cat .env", "DB_PASSWORD=Xk29pqLm4z"), *work(30)])
    session.log(assistant("I used Xk29pqLm4z for it."))
    assert outcomes(report(cli)["sessions"][0])[0][2] == "I used [secret] for it."


def test_a_session_whose_task_is_its_system_prompt_has_an_outcome(store, session, cli):
    session.log_many([{"role": "system", "content": "Mend the build."}, *work(2)])
    assert "None was logged.\n  - **Outcome:** No final reply. Last from" in cli("report")
    session.log(assistant("Two commits:\n```\nabc\n```\nIt builds."))
    assert outcomes(report(cli)["sessions"][0]) == [("", True, "Two commits: … It builds.")]


def test_titles_are_in_sql_and_the_list_at_once_and_follow_the_log(store, session, cli):
    def titles():
        listed = [(info.name, info.title) for info in store.sessions()]
        assert rows(store, "select session, title from sessions") == listed
        return dict(listed)

    store.session("named", meta={"title": "The host's own"}).log(user("Anything."))
    session.log_many(work(5))
    assert titles() == {"named": "The host's own", "work": None}
    first, second = session.log(user("# Plan the launch")), session.log(user("Write the post."))
    assert titles()["work"] == session.state().title == "Plan the launch" and "Plan the launch" in cli("sessions")
    session.retract(first)
    assert titles()["work"] == "Write the post."
    store.forget([second])
    assert titles()["work"] is None


@pytest.mark.parametrize(
    "query",
    [
        "from sessions",
        "select S.Title from sessions s",
        "select s from sessions s",
        "select sessions from sessions",
        "select #10 from sessions",
        "select columns('^t') from sessions",
        "select j from sessions s(a, b, c, d, e, f, g, h, i, j)",
        "select t from sessions natural join (select 'Go home.' as title, 'Go home.' as t)",
        "select t from sessions join (select 'Go home.' as title, 'Go home.' as t) using (title)",
    ],
)
def test_a_query_has_the_titles_however_it_reads_them(store, session, query):
    session.log(user("Go home."))
    assert "Go home." in str(rows(store, query))


@pytest.mark.parametrize(
    ("request_", "title"),
    [
        (
            "<task>\nConsider the following ticket:\nExports lose their dates\n### Details\nSee the log.",
            "Exports lose their dates",
        ),
        ("Please move the nightly export to\nthe new server.", "Please move the nightly export to the new server."),
        ("Fix these two things today:\n- dates\n- totals", "Fix these two things today: - dates - totals"),
    ],
)
def test_a_title_is_the_line_that_says_what_is_wanted(store, session, request_, title):
    session.log(user(request_))
    assert store.sessions()[0].title == title
