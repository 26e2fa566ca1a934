"""What an agent that says nothing can tell from its context: what was asked, done and returned, and what is left."""

import itertools
import json
import random
import re

import pytest

from memstore.model.records import Event
from memstore.reading.codec import decode
from memstore.reading.steps import read_steps
from tests.support.messages import assistant, calls, exchange, findings, result, rows, step, user, work
from tests.support.promises import checked_context

RULE = "Any crate that weighs over 40 kilos goes by sea. All of the others go by air, except on public holidays."
AMENDMENT = "Tämä koskee myös Oulun varastoa ja sen kahta sivupistettä, " * 4 + "kiitos."
CITIES = "Brno Cork Graz Kiel Lodz Lund Metz Oulu Pisa Riga".split()


def trail(n):
    pick = random.Random(n)
    return [
        {"at": f"2026-01-{day + 1:02}", "by": pick.choice(CITIES), "mark": pick.getrandbits(40)} for day in range(9)
    ]


def old_rules():
    """Earlier turns that are worth more than any ordinary passage."""
    names = map("".join, itertools.permutations("klmnp"))
    return [one for name in names for one in (user(f"Never delete {name}, ever."), assistant("Understood."))]


def played(session, messages, budget):
    """The last context of a loop that asks for one at every step."""
    for message in messages:
        if message["role"] == "assistant":
            session.context(budget)
        session.log(message)
    context = checked_context(session, budget)
    assert context.receipt.covered
    return context.text


def shipping(crates, done):
    names = [f"K-{1000 + 7 * n}" for n in range(crates)]
    messages = [user("Ship the crates."), *exchange("regeln", {}, {"edits": trail(0), "text": RULE})]
    messages += exchange("kisten", {}, {"crates": names})
    for n, name in enumerate(names[:done]):
        messages += exchange("wiegen", {"crate": name}, {"log": trail(n), "kilos": 300 + n})
        messages += exchange("schicken", {"crate": name, "fee": 5000 + n}, {"ok": True})
    return names, messages


def test_every_step_stands_with_its_arguments_and_its_outcome_while_there_is_room(session):
    _, messages = shipping(20, 20)
    text = played(session, messages, 4000)
    assert RULE in text and re.search(r"call wiegen: crate=K-1007 → e\d+ output: kilos=301 \[\+9 log\]", text)
    assert re.search(r"call schicken: crate=K-1007, fee=5001 → e\d+ output: ok=true", text)


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_long_job_keeps_its_rule_its_list_and_every_action_and_merges_its_lookups(store, session, is_compacted):
    names, messages = shipping(150, 90)
    session.log_many(messages)
    if is_compacted:
        store.compact(force=True)
    text = checked_context(session, 5000).text
    assert RULE in text and all(name in text for name in names)
    assert all(re.search(rf'{name}"?, "?(fee\W+)?{5000 + n}', text) for n, name in enumerate(names[:90]))
    assert re.search(r"calls schicken ×\d+ \(crate, fee\): K-1000, 5000; .* → each ok=true", text)
    assert text.count("call wiegen") < 45 and re.search(r"Calls in all \(\d+\): wiegen ×\d\d", text)


def test_what_was_read_right_after_the_request_outlasts_the_actions(session):
    session.log_many(shipping(300, 300)[1])
    assert RULE in checked_context(session, 900).text


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_rule_in_a_projects_guide_outlasts_later_requests_and_is_not_the_users(store, session, is_compacted):
    rule = "Never push to the release branch."
    guide = f"# Working here\n\nThe parser lives beside the exporter, and they share one cache.\n\n- {rule}\n"
    session.log_many([user("Mend the exporter."), *step("cat AGENTS.md", guide), assistant("It is mended.")])
    session.log_many([user("Now ship the crates."), *shipping(150, 90)[1][1:]])
    if is_compacted:
        store.compact(force=True)
    assert rule in checked_context(session, 2000).text
    assert not any(rule in said.text for said in session.state().rules)


def test_the_later_pages_of_a_list_outlast_the_work_on_its_first(session):
    names = [f"node-{n}.{CITIES[n % 10].lower()}" for n in range(100, 220)]
    messages = [user("Restart them all.")]
    for page in range(3):
        messages += exchange("nodes", {"page": page}, "\n".join(f"{name} r12" for name in names[page * 40 :][:40]))
    for n, name in enumerate(names[:38]):
        messages += exchange("look", {"node": name}, {"log": trail(n), "note": f"Seen from {CITIES[n % 10]} at {n}"})
    assert names[100] in played(session, messages, 3000)


def test_what_a_tool_always_says_gives_way_to_what_it_says_once(session):
    usual = "Connecting to the depot\nFetching the manifest for this shelf\nAll seals are intact\nClosing the session"
    messages = [user("Check the shelves.")]
    for n in range(90):
        answer = usual.replace("All seals are intact", "Seal 7 shows damp") if n == 20 else usual
        messages += exchange("prüfen", {"shelf": f"S-{n}"}, answer)
    session.log_many(messages)
    notebook = checked_context(session, 1000).text.partition("State of the work")[0]
    assert "Seal 7 shows damp" in notebook and notebook.count("Fetching the manifest") < 5


def test_a_lookup_that_no_action_followed_keeps_its_values(session):
    messages = [user("Top up the tanks.")]
    for n in range(100):
        messages += exchange("read_gauge", {"tank": f"T-{n}"}, {"log": trail(n), "litres": 7000 + n})
        messages += exchange("fill", {"tank": f"T-{n}"}, {"ok": True}) * (n != 60)
    session.log_many(messages)
    text = checked_context(session, 1600).text
    assert "7060" in text and "7059" not in text


def test_a_setback_does_not_stand_without_its_retry(session):
    messages = [user("Flash the boards.")]
    for n in range(80):
        for outcome in ["Another job holds the port"] * (n == 9) + ["Image written and verified"]:
            messages += exchange("flash", {"board": f"B-{n}"}, f"Opening the port\n{outcome}\nClosing the port")
    session.log_many(messages)
    text = checked_context(session, 1200).text
    assert re.search(r"B-9 → .*Another job holds the port.*\n.*B-9 → .*Image written", text)


def test_a_failure_that_a_retry_mended_is_left_out_of_the_merged_steps(session):
    messages = [user("Pay them.")]
    for n in range(120):
        answers = {5: [False, True], 6: [False]}.get(n, [True])
        messages += itertools.chain(*(exchange("pay", {"to": f"A-{n}"}, {"ok": worked}) for worked in answers))
    session.log_many(messages)
    failed = [line for line in checked_context(session, 1500).text.split("\n") if re.match(r"e\d.*failed", line)]
    assert len(failed) == 1 and "A-6" in failed[0] and "A-5" not in failed[0]


def test_polls_become_one_line_and_do_not_fill_the_recent_events(session):
    messages = [user("Watch the desk."), *exchange("inbox", {}, {"mail": [{"body": RULE}]})]
    for n in range(130):
        messages += exchange("inbox", {}, {"at": f"2026-01-01T09:{n // 60:02}:{n % 60:02}Z", "mail": []})
    text = played(session, messages, 4000)
    assert RULE in text
    for _ in range(20):
        session.log_many(exchange("inbox", {}, {"at": "2026-01-01T10:00:00Z", "mail": []}) * 2)
        assert session.context(4000).text.count("inbox") < 45


def test_one_call_with_changing_answers_is_no_poll(session):
    session.log(user("Count the stock."))
    session.log_many(itertools.chain(*(exchange("next", {}, {"count": 900 + n, "log": trail(n)}) for n in range(40))))
    text = checked_context(session, 3000).text
    assert all(str(900 + n) in text for n in range(40))


def test_a_letter_that_was_sent_is_kept_with_its_recipient(session):
    letter = "Hyvä Runa, tästä lähtien raskaat laatikot kulkevat meritse ja kaikki muut lentäen. " * 5 + "Hei."
    session.log_many([user("Tell Runa."), *exchange("send_mail", {"to": "runa@example.com", "text": letter}, "sent")])
    session.log_many(shipping(60, 60)[1][1:])
    assert re.search(rf"to=runa@example.com.*{letter}.*sent", checked_context(session, 3200).text)


@pytest.mark.parametrize("is_asked_after", [False, True])
def test_a_process_keeps_its_id_until_a_later_step_has_word_of_it(session, is_asked_after):
    session.log_many([user("Train it."), *step("python fit.py", "Process running with session ID 7741")])
    session.log_many(exchange("poll", {"session_id": 7741}, "finished") * is_asked_after + findings(100))
    assert ("running with session ID 7741" in checked_context(session, 2000).text) != is_asked_after


@pytest.mark.parametrize(
    ("between", "task", "answered"),
    [
        ([user("Use tabs, though.")], "Port it.", False),
        ([user("Which port is it on?"), assistant("On 80."), user("continue")], "Port it.", False),
        ([user("Now write the notes."), *work(1), user("continue")], "Now write the notes.", False),
        ([user("Which port is it on?"), assistant("On 80."), user("<task-notification>built")], "Port it.", False),
        ([assistant("Shall I go on?"), user("yes")], "Port it.", False),
        ([assistant("It is ported."), user("<task-notification>built</task-notification>")], "Port it.", True),
        ([assistant("It is ported."), user("Now write the notes.")], "Now write the notes.", False),
    ],
)
def test_the_state_and_the_context_agree_on_the_task_and_whether_it_is_open(session, between, task, answered):
    session.log_many([user("Port it."), *work(5), *between, *work(80, 5)])
    state, text = session.state(), checked_context(session, 2000).text
    assert (state.title, state.task.text, bool(state.answer)) == ("Port it.", task, answered)
    assert (f"live request ({state.task.ref})" in text) != answered
    assert (f"request {state.task.ref} was answered" in text) == answered
    assert all(said.text in text and said.ref in text.partition("Also said")[2] for said in state.amendments)


def test_words_at_the_end_of_a_chunk_are_no_answer_if_the_work_goes_on(store, session):
    session.log_many([user("Port it."), *work(2), assistant("Next, the lexer.")])
    store.compact(force=True)
    session.log_many(work(2, 2))
    assert session.state().answer is None


def test_words_that_end_the_log_are_not_called_the_answer(session):
    session.log_many([user("Port it."), *work(80), assistant("Next, the lexer.")])
    text = checked_context(session, 2000).text
    assert "has its latest reply at" in text and "answered" not in text


def test_an_amendment_outlasts_better_prose(session):
    session.log_many([*old_rules(), user("Mend them."), *work(2), user(AMENDMENT), *work(150)])
    assert AMENDMENT in checked_context(session, 900).text.partition("State of the work")[0]


def test_a_bare_yes_keeps_the_proposal_before_the_question(session):
    offer = "Es ist zu langsam. Ich könnte die Tabelle neu anlegen. Das dauert eine Stunde.\n\nSoll ich anfangen?"
    session.log_many([*old_rules(), user("Why is it slow?"), assistant(offer), user("yes"), *work(150)])
    text = checked_context(session, 1200).text
    assert "die Tabelle neu anlegen" in text and "Das dauert eine Stunde." in text


def test_an_old_question_is_not_quoted_without_its_answer(session):
    for n, city in enumerate(itertools.permutations(CITIES, 2)):
        session.log_many(
            [user(f"{city[0]} to {city[1]}?"), assistant(f"Take the train, which leaves {city[1]} from platform {n}.")]
        )
    text = checked_context(session, 1000).text.partition("State of the work")[0]
    asked = [int(position) for position in re.findall(r"(?m)^e(\d+) user:", text)]
    assert len(asked) > 4 and all(f"e{position + 1} agent:" in text for position in asked[1:-1])


def test_a_programs_status_messages_are_no_requests_and_leave_room_for_a_persons(session):
    session.log_many([user("Run the shop."), *work(1), user("The blue mugs are Kemal's.") | {"name": "Noor"}])
    said = findings(90)
    for n, city in enumerate(itertools.permutations(CITIES, 2)):
        status = f"Turn {n}\nFunds: {n * 91}\nStaff: 8\nYou must now restock {city[0]} from {city[1]}."
        session.log_many([*said[3 * n : 3 * n + 3], user(status)])
    text = checked_context(session, 1200).text
    assert "user Noor: The blue mugs are Kemal's." in text
    assert [said.text for said in session.state().amendments] == ["The blue mugs are Kemal's."]
    assert text.partition("State of the work")[0].count("restock") < 6


@pytest.mark.parametrize(("later", "branch"), [("git status -s", "branch main"), ("git switch -q other", "")])
def test_the_place_of_work_is_true_or_absent(session, later, branch):
    session.log_many([*step("git status", "On branch main"), *step(f"cd /tmp && {later}", ""), *work(80)])
    assert "".join(re.findall(r"Working in: (.*) \(e\d+\)", checked_context(session, 2000).text)) == branch


def test_a_fresh_result_is_whole_while_there_is_room_and_a_cut_names_its_lines(session):
    lines = [f"{n} def handler_{n}(row): return row.total" for n in range(1, 1001)]
    session.log_many([user("Read on."), *work(200)])
    session.context(8000)
    session.log_many(step("cat small.py", "\n".join(lines[:170])))
    assert checked_context(session, 8000).messages[-1]["content"] == "\n".join(lines[:170])
    session.log_many(step("cat big.py", "\n".join(lines)))
    shown = checked_context(session, 8000).messages[-1]["content"]
    missing = [n for n, line in enumerate(lines, 1) if line not in shown.split("\n")]
    assert f"cut lines {missing[0]}-{missing[-1]} of 1000" in shown


def test_a_page_of_memory_is_not_cut_again(session):
    ref = session.log("\n".join(f"crate {n} went to {CITIES[n % 10]}" for n in range(2000)))
    page = session.tools().call("memory_read", {"ref": ref})
    session.log_many([*findings(100), *exchange("memory_read", {"ref": ref}, page)])
    assert checked_context(session, 3500).messages[-1]["content"] == page


def test_a_result_that_the_host_calls_unchanged_is_in_view(session):
    source, path = "\n".join(f"def f{n}(row): return row[{n}]" for n in range(60)), {"file_path": "a.py"}
    session.log_many([user("Fix a.py."), *exchange("Read", path, source), *findings(80)])
    assert source not in session.context(4000).text
    session.log_many(exchange("Read", path, "File unchanged since last read. Use the earlier result."))
    assert source in checked_context(session, 4000).text


def test_a_notebook_that_was_squeezed_grows_back(session):
    session.log_many([user("Mend them."), *findings(200), *step("cat a.py", "x = 1\n" * 3000)])
    squeezed = session.context(4000, max_message_tokens=2800).receipt
    session.log_many(work(30))
    assert session.context(4000, max_message_tokens=2800).receipt.memory_tokens > squeezed.memory_tokens + 800


def test_the_notebook_names_the_tool_that_opens_refs_only_where_the_model_has_it(session):
    history, tools = [user("Read on."), *work(100)], session.tools().definitions
    assert "memory_read" not in session.fit(history, 4000).text
    assert "If you have memory_read" in session.fit(history, 4000, tools=tools).text


def test_a_summary_opens_with_each_request_and_its_outcome_and_accounts_for_the_steps(store, session):
    _, messages = shipping(12, 12)
    session.log_many([*messages, assistant("All twelve have gone. Anything else?"), user("Now bill them.")])
    session.log_many([calls("z"), result("z", "ok")])
    store.compact(force=True)
    text = rows(store, "select text from session_summaries")[0][0]
    first, second = text.split("\n")[:2]
    assert re.fullmatch(r"e1 asked: Ship the crates. → answered at e\d+: All twelve have gone.*", first)
    assert second.endswith("asked: Now bill them. → not answered by then") and "Calls in all (27)" in text


def test_a_digest_of_another_version_is_not_decoded():
    digest = decode(json.dumps({"version": 2, "events": 3, "tokens": 40, "passages": [["in another layout"]]}))
    assert (digest.is_outdated, digest.tokens, digest.passages) == (True, 40, [])


def test_the_receipts_of_actions_are_not_taken_for_a_list_to_work_through(session):
    messages, crew = [user("Staff the jobs.")], [f"hand-{n}" for n in range(8)]
    for job in range(4):
        for n, hand in enumerate(crew):
            messages += exchange("assign", {"job": job, "hand": hand}, {"free": crew[n + 1 :], "log": trail(n)})
        messages += exchange("clock", {}, {"day": job})
    session.log_many([*messages, *exchange("clock", {}, {"day": 9, "rain": "heavy"}), *work(4)])
    notebook = checked_context(session, 1500).text.partition("State of the work")[0]
    assert "rain=heavy" in notebook and "log (at" not in notebook


def page(n, *content):
    """As a browser's tool shows it: the same menus around other content, with new handles each time."""
    words = map("".join, itertools.permutations("klmnp"))
    links = [f"{word} {word[::-1]} menu [ref=x{n * 200 + at}]" for at, word in enumerate(words)]
    return "\n".join([*links[:30], *content, *links[30:60]])


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_page_is_read_for_what_other_pages_lack(store, session, is_compacted):
    rooms = [f"room-{400 + 3 * n}" for n in range(40)]
    messages = [user("Find the nightly rate of each room.")]
    messages += exchange("gehe", {"url": "/rooms"}, page(0, *(f'- link "{room}" [url=/{room}]' for room in rooms)))
    for n, room in enumerate(rooms[:25], 1):
        messages += exchange("gehe", {"url": f"/{room}"}, page(n, f"- heading: {room}", f"- nightly rate {9100 + n}"))
    if is_compacted:
        session.log_many(messages)
        store.compact(force=True)
    text = checked_context(session, 4000).text if is_compacted else played(session, messages, 4000)
    assert all(room in text for room in rooms) and all(f"nightly rate {9100 + n}" in text for n in range(1, 26))
    assert "klmpn" not in text.partition("State of the work")[0]


def test_the_same_page_seen_twice_is_no_frame(session):
    messages = [user("Look."), *exchange("gehe", {"url": "/"}, page(0)), *exchange("zurueck", {}, page(1)), *work(40)]
    session.log_many(messages)
    assert "klmpn" in checked_context(session, 3000).text


def test_a_list_whose_items_are_typed_whole_outlasts_the_work_on_it(session):
    trials = [f"rate=0.{n % 7} depth={n // 7} leaves={n % 5}" for n in range(35)]
    messages = [user("Try each."), *exchange("zeige", {"was": "plan"}, "\n".join(f"- {one}" for one in trials))]
    for n, trial in enumerate(trials[:20]):
        messages += exchange("versuch", {"mit": trial}, {"log": trail(n), "score": 500 + n})
    session.log_many(messages)
    text = checked_context(session, 2000).text
    assert all(trial in text for trial in trials)


def test_a_request_that_came_through_a_tool_is_whole_beside_a_list_of_notices(session):
    asked = "A pipe has burst in the cellar. Call the plumber first, and then the insurer. Tell me when both are done."
    notices = [{"kind": f"k{n}", "text": f"{RULE} This is notice number {n} of the day."} for n in range(3)]
    messages = [user("Begin."), *exchange("posteingang", {}, {"text": asked, "notices": notices})]
    session.log_many([*messages, *shipping(300, 300)[1][1:]])
    assert asked in checked_context(session, 1100).text


def test_a_request_that_came_through_a_tool_is_whole_though_the_work_makes_its_words_common(session):
    asked = (
        f"A pipe has burst in the cellar, under the stairs that lead to the yard. {RULE} Let me know when the plumber"
        " has been called. Then write to the insurer, and ask what the policy covers and which photographs they need."
        " Keep every receipt, since the landlord pays half of the cost."
    )
    messages = [user("Begin."), *exchange("posteingang", {}, {"text": asked})]
    for n, name in enumerate(map("".join, itertools.permutations("klmnp"))):
        said = f"Let me know when the plumber {name} has been called, because {name}o must stay at {n * 37}."
        messages += [assistant(said), *exchange("ring", {"firm": name}, {"log": trail(n)})]
    session.log_many(messages)
    assert asked in checked_context(session, 1500).text


def test_an_action_does_not_age_while_the_agent_only_looks(session):
    messages = [user("Pay the rent and watch the depots.")]
    messages += exchange("pay", {"to": ["flat-77"], "sum": "900"}, {"error": "`to` must be a text"})
    messages += exchange("pay", {"to": "flat-77", "sum": 900}, {"ok": True})
    for n in range(1200):
        messages += exchange("get_depot", {"depot": f"D-{n}"}, {"crates": n, "city": CITIES[n % 10]})
    session.log_many(messages)
    text = checked_context(session, 700).text
    assert "flat-77" in text and "must be a text" not in text


@pytest.mark.parametrize(
    ("reply", "keeps_proposal"), [("好，開始吧", True), ("倉庫有這麼多貨架的話該怎麼盤點？", False)]
)
def test_a_question_in_few_characters_is_no_bare_yes(reply, keeps_proposal):
    said = [user("怎麼辦"), assistant("先整理全部的資料，再逐項核對。\n\n你要我現在就開始嗎？"), user(reply)]
    *_, last = read_steps(Event(n, "chat", n, n, json.dumps(one)) for n, one in enumerate(said, 1))
    assert [bool(one.lead) for one in last.passages] == [keeps_proposal]


def test_the_hosts_latest_message_is_quoted_once(session):
    told = "The earlier part of this run moved the ledgers to the cold vault and checked each of their seals by hand."
    session.log_many([user("Move the ledgers."), *work(10)])
    session.log(user(f"This session is being continued from a previous conversation that ran out of context. {told}"))
    session.log_many(work(60, 10))
    assert checked_context(session, 3000).text.count(told) == 1


def test_what_is_the_same_in_all_like_steps_is_said_once(session):
    messages = [user("Back up the disks.")]
    for n in range(70):
        answer = {"owner": "night-shift-operations", "copy": f"C-{8000 + n}", "state": "pending", "log": trail(n)}
        messages += exchange("create_copy", {"region": "north-harbour-two", "disk": f"D-{n}"}, answer)
    session.log_many(messages)
    text = checked_context(session, 1700).text
    assert "(disk, all region=north-harbour-two → copy, all owner=night-shift-operations, all state=pending)" in text
    assert all(f"D-{n}" in text for n in range(70)) and "D-40 → C-8040" in text


def test_filler_gives_way_to_the_one_sentence_that_says_something(session):
    parts = itertools.product(
        ("The hub", "Each agent", "The relay"), ("reloads", "mirrors"), ("its index", "the queue")
    )
    filler = [" ".join(words) + " without a restart, and never loses it." for words in parts]
    messages = [user("Compare the plans.")]
    for n, city in enumerate(CITIES * 2):
        fact = f"The {city} plan costs {310 + n} a month."
        messages += exchange("hole", {"url": f"/{n}"}, " ".join([*random.Random(n).sample(filler, 9), fact, filler[0]]))
    session.log_many([*messages, *work(8)])
    text = checked_context(session, 2200).text
    assert all(f"costs {310 + n} a month" in text for n in range(20))


def test_words_at_the_end_of_a_chunk_are_no_answer_if_more_words_follow(store, session):
    session.log_many([user("Find the price."), *work(3), assistant("The next step is to write to the county.")])
    store.compact(force=True)
    session.log_many([assistant("The clerk speaks next."), *work(30, 3)])
    assert session.state().answer is None and "live request (e1)" in checked_context(session, 1500).text


def test_routine_lines_beside_a_list_are_no_part_of_it(session):
    messages = [user("Follow every call.")]
    for n in range(30):
        sums = [f"x{at} = (x{at + 1} ^ {n * 977 + at}) >> 3;" for at in range(26)]
        callees = [f"visit_{900 + 12 * n + at}(state);" for at in range(1, 13)] if n % 6 == 0 else []
        body = "\n".join([*sums[:5], *callees, *sums[5:], f"lock[{n}] = {4100 + n};"])
        messages += exchange("zerlege", {"name": f"visit_{900 + 72 * (n // 6) + n % 6}"}, body)
    session.log_many(messages)
    text = checked_context(session, 2600).text
    assert all(f"lock[{n}] = {4100 + n}" in text for n in range(30)) and "visit_1200" in text


def test_the_agents_echo_does_not_stand_for_the_users_words(store):
    said = "Read the log. The staging database uses port 5433."
    monday = [user(said), *work(30), assistant("Done."), user("Which port?"), assistant(f"You wrote: {said}")]
    store.session("monday", group="ops").log_many(monday)
    tuesday = store.session("tuesday", group="ops")
    tuesday.log(user("Good morning."))
    assert f"e1 user: {said}" in tuesday.context(4000, recall="group").text
