import functools
import itertools
import re

import pytest

import memstore
from memstore.model import checks
from tests.support.data import ROOT
from tests.support.messages import assistant, calls, result, rows, user
from tests.support.promises import checked_context


def nested(depth):
    return {"role": "user", "content": functools.reduce(lambda inner, _: [inner], range(depth - 1), "deep")}


# Each takes a session and a size.
LIMITS = {
    "MAX_MESSAGE_BYTES": lambda session, size: session.log("x" * (size - 2)),
    "MAX_DEPTH": lambda session, size: session.log(nested(size)),
    "MAX_NAME": lambda session, size: session.seam("x" * size),
    "MAX_KEY": lambda session, size: session.log("x", key="x" * size),
    "MAX_NOTE": lambda session, size: session.pin("x" * size),
    "MAX_REFS": lambda session, size: session.note("finding", "x", refs=["e1"] * size),
    "MAX_BATCH": lambda session, size: session.log_many(["x"] * size),
}
LARGE = ("MAX_MESSAGE_BYTES", "MAX_BATCH")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE)) for name in LIMITS])
def test_each_limit_is_exact_and_documented(store, session, name):
    limit = getattr(checks, name)
    session.log("first")
    with pytest.raises(memstore.InvalidInput, match=f"{limit:,}"):
        LIMITS[name](session, limit + 1)
    assert store.sessions()[0].events == 1
    assert LIMITS[name](session, limit)
    assert re.search(rf"\| {limit:,} ", (ROOT / "docs" / "guarantees.md").read_text(encoding="utf-8"))


def test_input_that_would_never_end_is_refused(session):
    loop = []
    loop.append(loop)
    for write in (
        lambda: session.log(user(loop)),
        lambda: session.log(user(["x" * 2**20] * 2**20)),  # a terabyte as JSON
        lambda: session.log_many(itertools.repeat("x")),
        lambda: session.note("finding", "x", refs=itertools.repeat("e1")),
    ):
        with pytest.raises(memstore.InvalidInput):
            write()


@pytest.mark.parametrize("redact", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_deepest_message_is_usable(open_store, redact):
    store = open_store(redact=redact)
    ref = store.session("work").log(nested(checks.MAX_DEPTH))
    store.compact(force=True)
    assert store.get(ref).message == nested(checks.MAX_DEPTH) and checked_context(store.session("work"), 2000)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["a", " ", "a.", "/a", '"', "\x1b[", "never ", "token="])
def test_one_long_line_goes_through_every_part(open_store, unit):
    """At this size a step that is quadratic would take hours."""
    store, text = open_store(redact=True), unit * (1_000_000 // len(unit))
    session = store.session("work")
    session.log_many([user(text), assistant(text), calls("c1", command=text), result("c1", text), "needle"])
    checked_context(session, 4000)
    store.compact(force=True)
    assert rows(store, "select max(length(text)) from events where role = 'user'") == [(len(text),)]
    assert store.search("needle")
