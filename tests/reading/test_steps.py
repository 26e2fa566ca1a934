import json

import pytest

from memstore.model.messages import Call
from memstore.reading.actions import action_of
from memstore.reading.authors import only_says_go_on
from memstore.reading.prose import thoughts_in
from memstore.reading.ranker import RULE, rule_chance
from tests.support.messages import rows, user, work


def action(tool="shell", **arguments):
    return action_of(Call("a", tool, json.dumps(arguments)))


@pytest.mark.parametrize(
    ("command", "is_test"),
    [
        ("cd app && python -m pytest -q", True),
        ("env GOCACHE=/tmp/x go test ./...", True),
        (".venv/bin/python tests/runtests.py auth", True),
        ("uv run pytest", True),
        ("npm run test:unit", True),
        ("python -c \"import pandas; test = pandas.read_csv('test.csv')\"", False),
        ("sed -i '4d' tests/test_a.py", False),
        ("rm test_a.py", False),
        ("git commit -m 'add a test'", False),
    ],
)
def test_only_running_tests_counts_as_a_test(command, is_test):
    assert action(command=command).is_test == is_test


@pytest.mark.parametrize(
    ("found", "read", "changed"),
    [
        (action(command="sed -n 1,40p src/a.py | head"), ["src/a.py"], []),
        (action(command=["bash", "-lc", "cat > b.txt <<'E'\ncat c.txt\nE"]), [], ["b.txt"]),
        (action("Edit", file_path="/w/a.go", old_string="x"), [], ["/w/a.go"]),
        (action("editor", command="view", path="a.go"), ["a.go"], []),
        (action("apply_patch", input="*** Begin Patch\n*** Update File: a.rs\n"), [], ["a.rs"]),
        (action(command="cat a.py 2> err.log"), ["a.py"], ["err.log"]),
        (action("get_credit_report", file="acme.pdf"), ["acme.pdf"], []),
        (action("dispatch_job", file="acme.pdf"), [], []),
        (action("writeFile", file="a.txt"), [], ["a.txt"]),
        (action("Grep", pattern="x", path="src"), [], []),
    ],
)
def test_files_read_and_changed(found, read, changed):
    assert (list(found.read), list(found.changed)) == (read, changed)


def test_rules_outrank_talk():
    rules = [
        "Please don't touch the vendor folder.",
        "All dates have to be in UTC.",
        "Du darfst nie auf main pushen.",
        "不要删除日志。",
    ]
    talk = ["I never liked that restaurant, it was loud.", "Why does it always fail?", "We went through the figures."]
    assert [rule_chance(sentence) >= RULE for sentence in rules + talk] == [True] * 4 + [False] * 3


def test_going_on_is_no_new_task():
    texts = ["continue", "Ok, go ahead!", "继续", "yes, sounds good to me", "now do the docs", "no"]
    assert [only_says_go_on(text) for text in texts] == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    "lead_in",
    [
        "<task>\nConsider the following bug report:\n",
        "You are working the following ticket for our team. Here is its text:\nTICKET:\n",
    ],
)
def test_a_summary_quotes_the_request_among_a_template_of_rules(store, session, lead_in):
    rules = "".join(f"You must always follow step {n} of the guide.\n" for n in range(20))
    session.log_many([user(f"{lead_in}Uploads over 2 GB hang\nIt began last week.\n{rules}"), *work(3)])
    store.compact(force=True)
    assert "Uploads over 2 GB hang" in rows(store, "select text from daily")[0][0]


def test_a_label_keeps_the_name_at_the_end_of_a_long_path():
    first, second = (action("Edit", file_path=f"/{top}/{'folder/' * 20}codec.go") for top in "ab")
    assert first.label == "Edit …/folder/codec.go" and first.identity != second.identity


def test_a_quote_marks_where_sentences_were_left_out(store, session):
    aside = "".join(f"It was warm on day {n} there. " for n in range(300))
    rules = "".join(f"Never touch part {name}. " for name in "abcdefghijklmnop")
    session.log_many([user(f"Fix the uploader. It hangs. {aside}Never touch the tests. {aside}{rules}"), *work(3)])
    store.compact(force=True)
    text = rows(store, "select text from daily")[0][0]
    assert text.startswith("e1 asked: Fix the uploader. It hangs.") and " … Never touch part" in text


def test_repeats_across_chunks_become_one_line(store, session):
    last = session.log_many(["heartbeat"] * 500)[-1]
    store.compact(force=True)
    assert rows(store, "select text from hourly") == [(f"{last} seen: heartbeat ×500",)]


def test_a_call_with_only_numbers_is_quoted_with_them():
    first, second = action("read_log", page=7), action("read_log", page=8)
    assert first.subject == "page=7" and first.identity != second.identity


@pytest.mark.parametrize("quoting", ["\"$(cat <<'EOF'\n{}\nEOF\n)\"", "'{}'"])
def test_a_commit_stands_by_its_first_line_with_what_follows_it(quoting):
    message = 'Round the totals once\n\nThe "gross" column was rounded twice.'
    found = action(command=f"git commit -m {quoting.format(message)} && git push")
    assert found.subject == 'git commit -m "Round the totals once" && git push'
    assert found.prose == 'The "gross" column was rounded twice.'


def test_the_commands_after_a_script_are_shown():
    found = action(command="cat > a.c <<'EOF'\nint main() {}\nEOF\ncc a.c && ./a.out")
    assert found.subject == "cat > a.c <<'EOF' … cc a.c && ./a.out" and found.changed == ("a.c",)


@pytest.mark.parametrize("around", ["Ledger:\n{}", "Ledger:\n```json\n{}\n```\nThat is all.", "{}\nDone."])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_value_of_json_in_prose_stays_with_its_key(around, newline):
    fields = {
        "is_done": {"reason": "The price is still unknown. Two sites refused the search.", "answer": False},
        "is_in_loop": {"reason": "The same page was opened three times. Nothing on it changed.", "answer": True},
    }
    text = around.format(json.dumps(fields, indent=2)).replace("\n", newline)
    texts = [thought.text for thought in thoughts_in(text)]
    assert ['"is_done"' in one for one in texts if '"answer": false' in one] == [True]
    assert ['"is_in_loop"' in one for one in texts if '"answer": true' in one] == [True]
    assert not any("is_done" in one and "is_in_loop" in one for one in texts)
    assert " ".join(texts).split() == text.split()
