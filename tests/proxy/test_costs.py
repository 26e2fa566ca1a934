"""The last line of `wrap` and `proxy`, against an upstream that bills with a prompt cache."""

import json
import re
import threading

import httpx2
import pytest

from memstore.prices import Prices
from memstore.recording.recorder import Target
from tests.proxy.agents import Chat, Messages
from tests.proxy.checks import PIN, rows
from tests.support.hosted import size

AMOUNT = r"\$([\d,.]*\d)"


@pytest.fixture(autouse=True)
def bills_with_a_cache(upstream):
    answer, seen = upstream.answer, set()

    def billed(request):
        response, body = answer(request).json(), request.body
        parts = [body.get("tools"), body.get("system"), *(part for one in body["messages"] for part in blocks_of(one))]
        starts = [parts[: end + 1] for end in range(len(parts))]
        whole = billed_size(starts[-1])
        cached = next((billed_size(start) for start in reversed(starts) if json.dumps(start) in seen), 0)
        seen.update(map(json.dumps, starts))
        if "choices" in response:
            usage = {"prompt_tokens": whole, "prompt_tokens_details": {"cached_tokens": cached}}
        else:
            usage = {
                "input_tokens": 0,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": whole - cached,
            }
        return httpx2.Response(200, json=response | {"model": "m", "usage": usage | {"output_tokens": 20}})

    upstream.answer = billed


def billed_size(parts):
    """Below memstore's count, so that no budget is scaled: two runs that learn other scales make other folds."""
    return size(parts) * 4 // 5


def priced(store, cached=1):
    text = f"[prices.m]\ninput = 100\ncached = {cached}\ncache_write = 125\noutput = 500"
    (store.path / "settings.toml").write_text(text)


def stopped(proxy):
    proxy.stop()
    return proxy.proxy.report()


def blocks_of(message):
    return message["content"] if isinstance(message.get("content"), list) else [message]


def last_line(proxy, kind, steps, session="work"):
    kind(proxy, session).work(f"Find the rounding fault in {session}. " + "Check the ledger. " * 300, steps)
    line = stopped(proxy)
    billed, memory, whole = (float(one.replace(",", "")) for one in re.findall(AMOUNT, line)[:3])
    return line, billed, memory, whole


@pytest.mark.parametrize("kind", [Chat, Messages])
@pytest.mark.parametrize(("cached", "outcome"), [(50, "saved"), (0.1, "a loss of")])
def test_each_estimate_is_near_the_bill_of_the_run_that_it_stands_for(start, store, kind, cached, outcome):
    priced(store, cached)
    line, billed, memory, whole = last_line(start(budget=6000, offers_tools=False), kind, 29)
    shadow_line, whole_billed, shadow_memory, _ = last_line(start(budget=6000, is_shadow=True), kind, 29, "shadow")
    assert f": {outcome} $" in line and re.search(f"unchanged.*: would have (been )?{outcome}", shadow_line)
    assert (billed > whole_billed) == (outcome != "saved")
    # A fold is a seventh of this bill, and the two runs may be a step apart, so they end between folds.
    assert rows(store, "select count(*), min(budget) from folds group by session") == [(2, 6000), (2, 6000)]
    assert [memory, shadow_memory, whole] == pytest.approx([billed, billed, whole_billed], rel=0.1)
    assert rows(store, "select sum(cost) from model_calls where session = 'work'")[0][0] == pytest.approx(
        billed, abs=0.01
    )


def test_a_run_that_was_never_folded_saves_exactly_nothing_and_a_pin_costs(start, store):
    priced(store)
    line, *_ = last_line(start(budget=90_000), Chat, 5)
    assert line.endswith(": saved $0.00 (0%)")
    store.pin(PIN)
    assert ": a loss of $" in last_line(start(budget=90_000), Chat, 5, "pinned")[0]


def test_the_amounts_add_up_as_they_are_printed(start):
    compared = start().proxy._keeper.tally._comparison
    assert compared(0.0637, 0.1142) == "memory costs $0.064 and the whole history $0.11: saved $0.046 (44%)"
    assert compared(5.0003, 5).endswith("a loss of $0.00030 (0%)")


def test_an_unknown_price_is_not_zero(start):
    proxy = start()
    Chat(proxy).work("Find the rounding fault.", 20)
    line = stopped(proxy)
    assert "The cost is unknown for m; set a price" in line and "not cached" in line
    assert "$" not in line and "saved" not in line


def test_an_answer_neither_waits_for_its_price_nor_fails_by_it(start, monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(Prices, "cost", lambda *_: 1 / 0 if answered.wait(120) else 0)
    proxy = start()
    Chat(proxy).say("Hello")
    answered.set()
    proxy.stop()
    assert [warning.split(":")[0] for warning in proxy.warnings] == ["a request is left out of the last line's costs"]


def test_summaries_are_shown_apart_and_count_against_memory(start, store):
    priced(store)
    proxy = start(budget=90_000)
    Chat(proxy, "work").say("Hello")
    for name in ("work", "another proxy's"):
        with proxy.services.recorder.write(Target(name)) as (writer, _):
            usage = {"model": "m", "purpose": "summary", "input_tokens": 20_000}
            writer.append_measure(name, proxy.services.log.now(), "usage", usage)
    assert re.search(r"and summaries at \$2\.00\. .*: a loss of \$2\.00", stopped(proxy))
