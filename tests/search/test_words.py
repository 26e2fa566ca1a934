import base64
import json
import random
import subprocess
import sys
from datetime import timedelta

import pytest

import memstore
from memstore.search.engine import Search
from memstore.storage.reader import Reader
from tests.support.clock import MONDAY
from tests.support.messages import assistant, calls, result, step, user, work

ERROR = "ECONNRESET: db-7.internal:5432 (errno=104)"


@pytest.fixture(params=["in memory", "on disk"])
def find(request, store):
    """Searches with the records still unindexed, and again with all of them sealed and indexed."""

    def find(query, **options):
        if request.param == "on disk":
            store.compact(force=True)
        return [hit.ref for hit in store.search(query, **options) if hit.ref[0] in "epn"]

    return find


def test_a_pasted_error_comes_before_its_near_misses(session, store, find):
    padding = " ".join(f"word{n}" for n in range(3000))
    wanted = session.log(f"{padding}\nretry failed: {ERROR}\n{padding}")
    session.log_many(f"line 7: ECONNRESET: db-{n}.internal:5432 (errno=104)" for n in range(8, 400))
    session.log_many(["errno=104 (ECONNRESET) 5432 db-7.internal", ERROR.replace("104", "1041"), f"X{ERROR}"])
    assert find(ERROR)[0] == wanted
    first, second, *_ = (hit for hit in store.search(ERROR) if hit.ref[0] == "e")  # a summary may quote it too
    assert ERROR in first.snippet and len(first.snippet) < 300
    assert first.score > 1 >= second.score


@pytest.mark.parametrize("query", ['"', "AND", "a:b", "(", "*", "-x", "NOT", "🧠", "\\", "[1 TO 2]", "OR or"])
def test_a_query_is_never_syntax(session, find, query):
    session.log_many(["plain filler", "more filler"])
    wanted = session.log(f"before {query} after")
    assert find(query) == [wanted]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("we were migrating the databases", "migrate database"),
        ("今天我们讨论了数据库迁移的计划", "迁移"),
        ("今天我们讨论了数据库迁移的计划", "库"),
        ("明日は東京タワーに行きます", "タワー"),
        ("데이터베이스를 옮겼다", "데이터"),
        ("用户ID是ＡＢＣ123吗", "abc123"),
        ("Größe im Café", "cafe"),
        ("see /srv/app/src/main.py:12", "src/main.py"),
        ("call self.parse_header_v2()", "parse_header_v2"),
        ("\x1b[31mpanicked\x1b[0m\0here \ud800", "panicked here \ud800"),
        (f"commit {'ab12' * 16}", "AB12" * 16),
        (f"commit {'ab12' * 10}", "ab12ab1"),
    ],
)
def test_matches(session, find, text, query):
    session.log_many(["今天天气很好", "unrelated words"])
    wanted = session.log(user(text))
    assert find(query)[0] == wanted


def test_escapes_in_json_do_not_hide_words(session, find):
    call = session.log(calls("c1", content="first\nneedle 迁移"))
    output = session.log(result("c1", json.dumps({"stdout": "ok\nthimble"})))
    assert (find("needle"), find("迁移"), find("thimble")) == ([call], [call], [output])


@pytest.mark.slow
def test_odd_and_large_events_are_searched_and_base64_is_not(session, find):
    blob = base64.b64encode(random.Random(1).randbytes(3000)).decode()
    session.log_many([f"image {blob}", "<|endoftext|>", " " * 1_000_000, ""])
    wanted = session.log("routine output line\n" * 1_000_000 + "the needle")
    assert find("needle") == [wanted]
    assert find(max(blob.replace("+", "/").split("/"), key=len)[:100]) == []


def test_notes_pins_and_artifacts_are_found(store, session, find):
    old = session.note("finding", "the walrus cache is cold", key="cache")
    refs = [
        session.note("finding", "the walrus cache is warm", key="cache"),
        session.decide("use queues", reason="the walrus is slow"),
        store.pin("never feed the walrus"),
        session.attach("main.c", "int walrus(void);"),
    ]
    assert set(find("walrus")) == {old, *refs}
    assert store.search("cold")[0].snippet.startswith("(no longer in force)")


def test_only_the_current_version_of_a_summary_is_found(open_store):
    class Zoologist:
        name = "zoologist"

        def summarize(self, job):
            return memstore.Draft(f"A quokka looked at a {job.tier}.")

    store = open_store()
    store.session("work").log_many([user("Read the parts of the report."), *work(8)])
    store.compact(force=True)
    extractive = {hit.ref for hit in store.search("parts report", limit=100) if hit.ref[0] != "e"}
    assert extractive
    open_store(summarizer=Zoologist()).compact(force=True)
    assert store.get(store.search("quokka")[0].ref).summarizer == "zoologist"
    assert not extractive & {hit.ref for hit in store.search("parts report", limit=100)}


def test_filters(store, find):
    day = timedelta(days=1)
    a = store.session("a", group="ann").log(user("heron"), ts=MONDAY)
    b = store.session("b", group="ann").log(assistant("heron"), ts=MONDAY + day)
    c = store.session("c").log(user("heron"), ts=MONDAY + 2 * day)
    store.pin("spare the heron")
    assert find("heron", session="a") == [a]
    assert set(find("heron", group="ann")) == {a, b}
    assert set(find("heron", since=MONDAY + day)) == {b, c}
    assert find("heron", since="2026-03-03", until=MONDAY + 2 * day) == [b]
    assert find("heron", session="c", group="ann") == find("heron", session="nobody") == []
    assert len(store.search("heron", limit=2)) == 2


def test_an_event_is_found_as_soon_as_another_process_has_logged_it(store, session):
    session.log_many(step("ls", "nothing"))
    store.compact(force=True)
    assert store.search("pelican") == []
    program = f"import memstore; memstore.open({str(store.path)!r}, schedule=False).session('other').log('a pelican')"
    subprocess.run([sys.executable, "-c", program], check=True)
    (hit,) = store.search("pelican")
    assert (hit.session, hit.snippet, hit.ts) == ("other", "a pelican", store.get(hit.ref).ts)


def test_indexed_and_unindexed_records_are_ranked_together(store, session):
    session.log_many(f"common filler {n}" for n in range(50))
    weak = session.log("common otter swims")
    store.compact(force=True)
    strong, weakest = session.log("otter in river"), session.log("common filler again")
    refs = [hit.ref for hit in store.search("river otter common", limit=100) if hit.ref[0] == "e"]
    assert refs[:2] == [strong, weak] and weakest in refs


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"query": " "}, "non-empty"),
        ({"query": None}, "non-empty"),
        ({"query": "\0"}, "non-empty"),
        ({"query": "x" * 2**20}, "the limit is 100,000"),
        ({"query": "x", "limit": 0}, "positive"),
        ({"query": "x", "limit": 10**6}, "at most 1,000"),
        ({"query": "x", "since": "soon"}, "not a time"),
        ({"query": "x", "since": "2026-02-02", "until": "2026-01-01"}, "later than"),
    ],
)
def test_bad_input(store, arguments, cause):
    with pytest.raises(memstore.InvalidInput, match=cause):
        store.search(**arguments)


def test_a_long_query_finds_the_text_that_it_was_pasted_from(session, find):
    text = " ".join(f"token{n}" for n in range(5000))
    session.log("token1 token2")
    wanted = session.log(text)
    assert find(text)[0] == wanted


def test_commands(session, cli):
    ref = session.log(user("the \x1b]0;title\x07 kestrel hovers"))
    assert [hit["ref"] for hit in json.loads(cli("search", "kestrel", "--json"))] == [ref]
    assert "kestrel hovers" in cli("search", "hover", "--session", "work")
    assert "kestrel hovers" in cli("recall", "what hovers?")
    assert cli("search", "absent") == "no matches\n"
    assert "no session" in cli("search", "kestrel", "--session", "wrok", fails=True)
    assert "no group" in cli("recall", "--group", "nobody", fails=True)
    assert "by words only" in cli("status")


def test_a_snippet_shows_where_most_of_the_words_are(store, session):
    filler = "routine words " * 100
    session.log(f"a study of nothing {filler} two studies of wrens {filler} one wren")
    assert "two studies of wrens" in store.search("wren study")[0].snippet


def test_a_hash_is_found_by_a_start_of_digits_but_a_number_is_not(store, session):
    commit, _ = session.log_many(["commit 4815162" + "fe3" * 11, "invoice 48151623"])
    assert [hit.ref for hit in store.search("4815162")] == [commit]


def test_a_repeated_text_is_read_once_and_each_copy_keeps_its_own_ref_session_and_time(store, clock, monkeypatch):
    logged = []
    for name in ("one", "two", "one", "three"):
        clock.advance(seconds=1.25)
        logged.append(store.get(store.session(name).log("the albatross flew")))
    read, records = [], Reader.records
    monkeypatch.setattr(Reader, "records", lambda *given, **more: (read.extend(given[2]), records(*given, **more))[1])

    hits = store.search("albatross flew")

    assert [(hit.ref, hit.session, hit.ts) for hit in hits] == [(e.ref, e.session, e.ts) for e in reversed(logged)]
    assert {(hit.snippet, hit.score > 1) for hit in hits} == {("the albatross flew", True)}
    assert len(read) == 1
    within = store.search("albatross", since=logged[1].ts, until=logged[3].ts)
    assert [hit.ref for hit in within] == [logged[2].ref, logged[1].ref]


@pytest.mark.parametrize("order", [("gone", "kept"), ("kept", "gone")])
def test_a_copy_that_is_forgotten_during_a_search_is_no_hit(store, monkeypatch, order):
    for name in order:
        store.session(name).log("the albatross flew")
    monkeypatch.setattr(Search, "nearest", lambda *given: store.forget(session="gone") and {})
    assert [hit.session for hit in store.search("albatross")] == ["kept"]


@pytest.mark.parametrize("step_by", [1, -1])
def test_a_memory_tools_answer_does_not_stand_in_for_an_observation(session, step_by):
    text = "[memstore] albatross flew"
    observed, answered = session.log_many([text, result("a", text)][::step_by])[::step_by]
    answer = session.tools().call("memory_search", {"query": "albatross"})
    assert observed in answer and answered not in answer


@pytest.mark.parametrize("query", ["invoice template", "InvoiceTemplate", "loadInvoice", "http header", "load_invoice"])
def test_the_parts_of_a_camel_case_name(session, find, query):
    wanted = session.log("The crash is in loadInvoiceTemplate, after parseHTTPHeader.")
    session.log("Nothing to see.")
    assert find(query) == [wanted]


def test_a_whole_name_comes_before_its_parts(session, find):
    whole, parts = session.log_many(["Call loadInvoice first, and only then go on.", "load invoice"])
    assert find("loadInvoice") == [whole, parts]


def test_marks_and_letter_case_do_not_matter(session, find):
    pairs = {
        "İstanbul": "istanbul",
        "Diyarbakır": "DIYARBAKIR",
        "Straße": "STRASSE",
        "cafe\u0301": "café",
        "ΟΔΌΣ": "οδος",
        "Việt": "viet",
        "שָׁלוֹם": "שלום",
        "Ёлка": "елка",
    }
    refs = session.log_many(f"We wrote {written} there." for written in pairs)
    assert [find(asked) for asked in pairs.values()] == [[ref] for ref in refs]


def test_a_snippet_finds_its_place_after_letters_that_change_in_length(store, session):
    session.log("Größe İ ﬁ cafe\u0301. " * 300 + "The ferry goes to Üsküdar. " + "And so on. " * 100)
    assert "The ferry goes to Üsküdar." in store.search("uskudar")[0].snippet
