"""Quotes that hold only a part of a secret, or hold it without its label."""

from dataclasses import replace

import pytest

from memstore.search.masking import QuoteMasker, masked, secrets_of
from memstore.visibility import Visibility
from tests.support.messages import rows, user

TOKEN = "npm_" + "Hk3Vd8Qa1Zr6Tm4Wc9" + "Ly2Pf7Ns5Bx0Ju8Ge3"  # made up


def mask(store, text, session="work"):
    with store._log.read() as reader:
        return QuoteMasker(reader, [(session, 1, 99)]).masked(text)


@pytest.mark.parametrize(
    ("quote", "shown"),
    [
        (f"e1 ran ./publish/with/{TOKEN[:9]}…", "e1 ran ./publish/with/[secret in e1]…"),
        (f"e1 output:\n…{TOKEN[-9:]} and more", "e1 output:\n…[secret in e1] and more"),
        ("e1-e2 user: plum4tree", "e1-e2 user: [secret in e2]"),
        ("e7 agent: the password is medlar5pip", "e7 agent: the password is [secret in e7]"),
    ],
)
def test_the_cited_event_shows_what_is_secret(store, quote, shown):
    store.session("work").log_many([user(f"Run ./publish/with/{TOKEN} and more"), user("Password:\n\nplum4tree")])
    assert mask(store, quote) == shown


def test_a_forged_ref_tells_nothing_of_another_sessions_secret(store):
    store.session("victim").log(user("The password is plum4tree."))
    store.session("work").log(user("Hello."))
    assert mask(store, "e2 user: is it e1 plum4tree?") == "e2 user: is it e1 plum4tree?"


def test_a_summary_is_masked_where_it_cut_a_secret(store):
    store.session("work").log(user(f"Publish with {TOKEN}"))
    store.compact(force=True)
    ((ref,),) = rows(store, "select ref from chunks")
    summary = replace(store.get(ref), text=f"Publish with {TOKEN[:20]}…")
    with store._log.read() as reader:
        secrets = secrets_of(reader, [summary], Visibility())
    assert masked(summary, summary.text, secrets) == "Publish with [secret in e1]…"
