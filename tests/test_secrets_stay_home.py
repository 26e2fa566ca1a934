"""A secret reaches no other session and no summariser, unless it is read by its ref."""

import random
import string

import pytest

from memstore.integrations.hooks.briefing import brief
from tests.support.groups import crowd_out
from tests.support.messages import assistant, rows, step, user, work
from tests.support.traces import files_holding_now

_chance = random.Random(3)
TOKEN = "npm_" + "".join(_chance.choices(string.ascii_letters + string.digits, k=36))
KEY_LINES = ["".join(_chance.choices(string.ascii_letters + string.digits, k=64)) for _ in range(3)]
PASSWORD, NOTED = "plum4tree", "quince9bush"
QUESTION = "How did we publish the widgets to the registry?"


def leaks(text):
    """Any six characters in a row give a secret away."""
    secrets = [TOKEN[4:], PASSWORD, NOTED, *KEY_LINES]
    return [one for one in secrets if any(one[at : at + 6] in text for at in range(len(one) - 5))]


def release(store):
    session = store.session("release", group="shop")
    key = "\n".join(["-----BEGIN EC PRIVATE KEY-----", *KEY_LINES, "-----END EC PRIVATE KEY-----"])
    session.log_many([user(f"Publish the widgets with this token: {TOKEN}"), assistant("Which account?")])
    session.log_many([user(f"The password is {PASSWORD}."), *work(20)])
    session.log_many(step("cat signing.pem", key))
    for pad in range(70, 130, 12):  # so that some quote of a command is cut inside the token
        session.log_many(step(f"./publish/widgets/{'x' * pad}/{TOKEN}", "Exit code 1\nerror: registry refused"))
    session.log(assistant(f"Published the widgets 1.2.0 to the registry, after logging in with {PASSWORD}."))
    session.note("finding", f"The registry's mirror takes the widgets with the password {NOTED}")
    return session


@pytest.fixture(params=["compacted", "not compacted"])
def later(request, store, clock):
    release(store)
    clock.advance(days=1)
    if request.param == "compacted":
        store.compact(force=True)
    session = store.session("docs", group="shop")
    session.log(user(QUESTION))
    return session


@pytest.mark.parametrize("budget", [500, 1200, 8000])
def test_no_context_shows_another_sessions_secret(later, store, budget):
    for context in (
        later.context(budget, recall="group"),
        later.context(budget, "publish widgets token signing key", recall="group"),
        store.context(budget),
        store.context(budget, QUESTION),
    ):
        assert not leaks(context.text) and context.tokens <= budget
        assert "[secret in e" in context.text
    assert later.context(budget, recall="group", as_of=later.context(budget, recall="group").position).text


def test_a_password_is_masked_in_evidence_that_only_repeats_it(later, store, open_store):
    crowd_out(store, "shop")
    asking = store.session("asking", group="shop")
    asking.log(user("Did logging in work for 1.2.0?"))
    context = asking.context(4000, recall="group")
    evidence = context.text.partition("[memstore] Recalled")[2]
    assert "logging in with [secret in e3]" in evidence and "The password is" not in evidence
    assert open_store().session("asking").context(4000, recall="group").text == context.text


def test_a_briefing_shows_none(later, store):
    prompt = {"hook_event_name": "UserPromptSubmit", "prompt": QUESTION}
    for told in (brief(store, "new", True), brief(store, "newer", True, prompt)):
        text = told["hookSpecificOutput"]["additionalContext"]
        assert "[secret in e" in text and not leaks(text)


def test_the_tools_show_one_only_by_its_ref(later, store):
    tools = later.tools(scope="store")
    answers = [tools.call("memory_search", {"query": query}) for query in ("token", "logging", "registry", "PRIVATE")]
    answers += [tools.call("memory_sql", {"query": "select ref, text from events where text like '%widgets%'"})]
    answers += [tools.call("memory_expand", {"ref": ref}) for ref in ("e1-e30", "e40-e56")]
    assert all("[secret in " in answer and not leaks(answer) for answer in answers)
    for (ref,) in rows(store, "select ref from chunks union select ref from hourly"):
        assert not leaks(tools.call("memory_expand", {"ref": ref}))
    assert TOKEN in tools.call("memory_read", {"ref": "e1"})


def test_a_sessions_own_and_inherited_history_is_exact(later, store):
    own = store.session("release")
    child = own.fork("child")
    own.log(user("The new password is medlar5pip."))
    for session in (own, child):
        session.log_many([*work(150, start=100), user("Which token did we publish the widgets with?")])
        context = session.context(1500, recall="group")
        assert TOKEN in context.text and "[secret" not in context.text
        assert TOKEN in session.tools(scope="group").call("memory_search", {"query": "this token"})
    assert "password is [secret in" in child.tools(scope="group").call("memory_search", {"query": "new password"})
    assert TOKEN in store.get("e1").text and TOKEN in store.search("this token")[0].snippet


def test_a_summariser_is_given_none(open_store, clock):
    class Watching:
        name, given = "watching", {}

        def summarize(self, job):
            texts = [job.extractive, *(one.message_json for one in job.events)]
            texts += [one.text + one.claims_json + one.digest_json for one in job.summaries]
            self.given[job.tier] = self.given.get(job.tier, "") + "\n".join(texts)

    store = open_store(summarizer=Watching())
    session = release(store)
    for hours in (1, 30):
        clock.advance(hours=hours)
        session.seam("again")
        session.log_many([user(f"Log in with {PASSWORD} and publish again."), *work(20)])
    store.compact(force=True)
    assert {"chunk", "daily", "session"} <= Watching.given.keys()
    assert all("[secret in e3]" in text and not leaks(text) for text in Watching.given.values())


def test_a_shared_note_or_pin_is_masked_but_for_its_author(store):
    author = store.session("release", group="shop")
    note = author.note("finding", f"Publishing needs {TOKEN}", f"The password is {PASSWORD}", shared=True)
    pin = author.pin(f"Use the password {NOTED} for the mirror.", shared=True)
    text = store.session("docs", group="shop").context(2000).text
    assert f"Publishing needs [secret in {note}]" in text and leaks(text) == []
    assert f"Use the password [secret in {pin}] for the mirror." in text
    assert all({TOKEN[4:], NOTED} <= {*leaks(one.context(2000).text)} for one in (author, author.fork("child")))
    second = store.session("mirror", group="shop")
    second.pin(f"Use the password {NOTED} for the mirror.", shared=True)
    store.pin(f"The operator's password is {KEY_LINES[0]}")
    assert leaks(second.context(2000).text) == [NOTED, KEY_LINES[0]]


def test_an_embedder_is_given_none(open_store):
    class Embedder:
        name, given = "spy", []

        def embed(self, texts):
            self.given += texts
            return [[1.0, len(text)] for text in texts]

    store = open_store(embedder=(embedder := Embedder()))
    store.session("release").log_many([user(f"Publish with {TOKEN}"), user(f"The password is {PASSWORD}.")])
    store.compact(force=True)
    store.search(f"Who published with {TOKEN}?")
    assert len(embedder.given) == 3 and leaks(" ".join(embedder.given)) == []


@pytest.mark.parametrize("password", [PASSWORD, "swordfish"])
def test_a_shared_note_does_not_repeat_a_password_that_its_author_was_told(store, password):
    author = store.session("release", group="shop")
    author.log_many([user(f"The password is {password}."), *work(5)])
    author.note("finding", f"Logging in with {password} works.", shared=True)
    assert "Logging in with [secret in e1] works." in store.session("docs", group="shop").context(2000).text


def test_masks_that_are_longer_than_their_secrets_cost_only_the_weakest_evidence(store):
    for number in range(40):
        store.session(f"door-{number}", group="shop").log(user(f"Door PIN is {1000 + number}. " * 5))
    context = store.context(800, "door")
    assert len(context.receipt.recalled) > 3 and context.tokens <= 800 and "PIN is 10" not in context.text


class Reading:
    name = "reading"

    def __init__(self):
        self.given = ""

    def summarize(self, job):
        self.given += "\n".join([job.extractive, *(one.message_json for one in job.events)])


def tell_and_repeat(store, group):
    told = store.session("told", group).log(user(f"The password is {PASSWORD}."))
    session = store.session("used", group)
    repeats = session.log_many(
        [user(f"Always log in to the mirror with {PASSWORD}."), assistant(f"Logged in to the mirror with {PASSWORD}.")]
    )
    session.log_many(work(20))
    return told, repeats


@pytest.mark.parametrize("group", ["shop", None])
def test_a_summariser_is_given_none_that_only_another_session_labelled(open_store, group):
    store = open_store(summarizer=(model := Reading()))
    told, _ = tell_and_repeat(store, group)
    store.compact(force=True)
    assert f"mirror with [secret in {told}]" in model.given and not leaks(model.given)


@pytest.mark.parametrize("how", ["its ref", "its session", "with the first repeat", "and an export"])
@pytest.mark.parametrize("group", ["shop", None])
def test_a_password_stays_masked_once_the_message_that_told_it_is_forgotten(open_store, tmp_path, group, how):
    store = open_store(summarizer=(model := Reading()))
    told, repeats = tell_and_repeat(store, group)
    store.session("used").note("finding", f"Logging in takes {PASSWORD}", shared=bool(group))
    store.session("asking", group).fit([user("How did we log in to the mirror?")], 2000, recall=group and "group")
    store.forget(session="told") if how == "its session" else store.forget([told])
    if how == "with the first repeat":
        store.forget([*rows(store, "select ref from notes")[0], repeats.pop(0)])
    elif how == "and an export":
        store.export(tmp_path / "all.jsonl")
        (store := open_store("other", summarizer=model)).import_file(tmp_path / "all.jsonl")
    asking = store.session("asking", group)
    tools = asking.tools(scope="group" if group else "store")
    for _ in ("not compacted", "compacted"):
        shown = [store.context(2000).text, store.context(2000, "mirror").text]
        shown += [asking.context(2000, query, recall="group").text for query in (None, "mirror") if group]
        shown += [tools.call("memory_search", {"query": "mirror"})]
        assert [("[secret in " in text, leaks(text)) for text in shown] == [(True, [])] * len(shown)
        store.compact(force=True)
    assert "[secret in " in model.given and not leaks(model.given)
    store.forget(session="used")
    assert files_holding_now(store, PASSWORD) == []


def repeat(store):
    session = store.session("used", "shop")
    session.log_many([user(f"Always log in to the mirror with {PASSWORD}."), assistant("The mirror is up.")])


@pytest.mark.parametrize(
    "told",
    [
        step("cat .env", f"DB_PASSWORD={PASSWORD}"),
        step("cat .env", f'API_TOKEN="{PASSWORD}"'),
        [user(f"The API key for staging is {PASSWORD}.")],
    ],
)
def test_search_and_evidence_know_a_label_in_any_event(store, told):
    store.session("used", "shop").log_many(told)
    repeat(store)
    asking = store.session("asking", "shop")
    found = asking.tools(scope="group").call("memory_search", {"query": "mirror"})
    for text in (found, asking.context(2000, "mirror", recall="group").text):
        assert "mirror with [secret in " in text and not leaks(text)


def test_a_password_stays_masked_once_a_guardrail_has_replaced_its_label(store):
    for said in (f"The password is {PASSWORD}.", "[REDACTED]"):
        store.session("told", "shop").fit([user("Hello."), assistant("Yes?"), user(said)], 2000)
    repeat(store)
    text = store.context(2000).text
    assert "mirror with [secret in e3]" in text and not leaks(text)


def test_a_summariser_is_given_none_that_only_another_sessions_pin_labelled(open_store):
    store = open_store(summarizer=(model := Reading()))
    pin = store.session("told", "shop").pin(f"The password is {PASSWORD}.")
    repeat(store)
    store.session("used").log_many(work(20))
    store.compact(force=True)
    assert f"mirror with [secret in {pin}]" in model.given and not leaks(model.given)
