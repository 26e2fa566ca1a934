import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memstore
from memstore.model.records import Event
from memstore.model.tokens import count_tokens
from memstore.search.paging import read_page


def pages(text, tokens, grep=None):
    event, offset = Event(1, "work", 0, 1, json.dumps(text)), 0
    while offset is not None:
        page = read_page(event, offset, tokens, grep, count_tokens)
        assert count_tokens(page.text) <= tokens and (page.next_offset is None or page.next_offset > offset)
        yield page.text
        offset = page.next_offset


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(["word ", "\n", "记忆", "🧠", " " * 300, "0x1F", "\0"]), max_size=150), st.integers(16, 80)
)
def test_pages_fit_and_add_up_to_the_text(parts, tokens):
    assert "".join(pages("".join(parts), tokens)) == "".join(parts)


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize("tokens", [16, 300])
def test_grep_pages_through_every_match(separator, tokens):
    text = separator.join(f"Err(.*){n:03}" if n % 7 == 0 else f"fine {n}" for n in range(400))
    shown = "".join(pages(text, tokens, "err(.*)"))
    assert shown.count("Err(.*)") >= 58 and len(shown) < 3 * len(text)


@pytest.mark.slow
def test_a_grep_line_gives_an_offset_to_read_from(store, session):
    ref = session.log("routine line\n" * 1_500_000 + "FATAL: disk full\nthe next line")
    assert count_tokens(store.read(ref).text) in range(1500, 2001)
    offset, line = store.read(ref, grep="fatal").text.split(": ", 1)
    assert line == "FATAL: disk full"
    page = store.read(ref, offset=int(offset))
    assert (page.text, page.next_offset) == ("FATAL: disk full\nthe next line", None)


def test_bad_input(store, session):
    ref = session.log("short")
    for options, cause in [({"offset": 6}, "only 5"), ({"max_tokens": 3}, "at least 16"), ({"grep": ""}, "grep")]:
        with pytest.raises(memstore.InvalidInput, match=cause):
            store.read(ref, **options)
    with pytest.raises(memstore.NotFound, match="e99"):
        store.read("e99")


def test_show_pages(session, cli):
    ref = session.log("".join(f"line {n}\n" for n in range(5000)))
    shown = cli("show", ref)
    assert "line 4999" not in shown and "for more, add --offset" in shown
    assert ": line 4999" in cli("show", ref, "--grep", "4999")
    page = json.loads(cli("show", ref, "--json", "--offset", 7, "--max-tokens", 20))
    assert page["text"].startswith("line 1\n") and page["next_offset"] and "message" not in page
