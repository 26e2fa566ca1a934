import json

import pytest

from memstore.compactors.reading.actions import action_of
from memstore.compactors.reading.cues import RULE, rank_of
from memstore.compactors.reading.statements import only_says_go_on
from memstore.model.messages import Call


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
    assert [rank_of(sentence) >= RULE for sentence in rules + talk] == [True] * 4 + [False] * 3


def test_going_on_is_no_new_task():
    texts = ["continue", "Ok, go ahead!", "继续", "now do the docs", "no"]
    assert [only_says_go_on(text) for text in texts] == [True, True, True, False, False]
