"""Many users with alike openings and canned replies, who edit, trim, retry, search, and have things forgotten.

Each word that matters is unique, so a request can be checked against what its own caller may be sent. Only the public
ways in are used. A seed gives one run: it moves the clock and starts each compaction, and the proxy is idle in between.
"""

import copy
import functools
import itertools
import json
import random
import re

import pytest

from memstore.llm.client import Limits
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import PIN, rows
from tests.proxy.test_lookups import calling, ours_in
from tests.support.hosted import error, passages_in

BUDGET = 1600
CANNED = {"hi": "Hello!", "orders": "You have no open orders.", "thanks": "You are welcome."}
CHANGES = ["edit", "insert", "rewind", "remove", "trim", "trim", "again"]
WAYS_IN = {"search": "Matches, best first", "read": "characters 0 to", "recall": "Recalled for"}
WORD = re.compile(r"w\d+x\d+z")


class Library:
    """An agent that calls `fit` itself."""

    def __init__(self, store, session, group, recall):
        self._session, self._recall, self.history, self.sent = store.session(session, group), recall, [], ""

    def ask(self, reply, lookups=()):
        self.sent = json.dumps(self._session.fit(self.history, BUDGET, recall=self._recall).messages)
        self.sent += json.dumps([self._session.tools().call(*lookup) for lookup in lookups])
        self.history.append({"role": "assistant", "content": reply})


class User:
    def __init__(self, number, agent, is_named, pick):
        self.agent, self.is_named, self.pick = agent, is_named, pick
        self._words = (f"w{number}x{count}z" for count in itertools.count())
        self._trimmed, self.seen, self.mates = set(), set(), []  # `mates` are the others in its group

    def prompt(self):
        if self.pick.random() < 0.6:
            return self.pick.choice([*CANNED])
        return self.telling()

    def telling(self):
        return f"Always use the code {next(self._words)}. " + "Mind the ledger. " * self.pick.choice([0, 200, 200])

    def act(self):
        """Change the list as a client would before its next request."""
        history, pick = self.agent.history, self.pick
        prompts = [at for at, message in enumerate(history) if message.get("role") == "user"]
        action = pick.choice(["go on"] * 6 + CHANGES) if prompts[2:] else "go on"
        at = pick.choice(prompts[1:] or [0])
        if action == "edit":
            history[pick.choice([*prompts, 0, 0])] = {"role": "user", "content": self.telling()}
        elif action == "insert":
            history[at:at] = [{"role": "user", "content": self.telling()}, {"role": "assistant", "content": "Noted."}]
        elif action == "rewind":
            del history[at:]
        elif action == "remove" and at < prompts[-1]:
            # With the same prompt before it, the list would read as a dropped start just as well.
            if all(history[one] != history[0] for one in prompts[1:]):
                del history[at : prompts[prompts.index(at) + 1]]
        elif action == "trim":
            self._trimmed |= words_in(history[:at])
            del history[:at]
        elif action == "again":
            del history[prompts[-1] + 1 :]
            return
        history.append({"role": "user", "content": self.prompt() if history else "hi"})

    def may_be_sent(self):
        own = words_in(self.agent.history) | (self._trimmed if self.is_named else set())
        return own.union(*(mate.seen | words_in(mate.agent.history) for mate in self.mates))


def words_in(value):
    return set(WORD.findall(value if isinstance(value, str) else json.dumps(value)))


def around(word, text):
    at = text.index(word)
    return text[text.rfind("[memstore]", 0, at) :][:80], text[max(0, at - 200) : at + 20]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
@pytest.mark.parametrize("kind", [Library, Chat, Responses, Messages])
def test_a_request_holds_only_what_its_own_caller_may_be_sent(start, upstream, store, clock, kind, seed):
    crowd(start, upstream, store, clock, kind, seed)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize("kind", [Chat, Messages])
def test_a_models_claims_reach_only_the_list_that_they_were_made_from(start, upstream, store, clock, kind, seed):
    upstream.summaries.answer = repeating
    crowd(functools.partial(start, borrows=Limits()), upstream, store, clock, kind, seed)
    assert any("summary (finding): Codes" in one.text for one in upstream.requests)


def repeating(text):
    """The worst model: each claim has every word that it was shown, whatever it cites."""
    refs = next(one["refs"] for one in passages_in(text) if one["from"] != "user, earlier")
    said = f"Codes: {' '.join(sorted(words_in(text))[-40:])}"
    return {"claims": [{"kind": kind, "refs": refs, "text": said} for kind in ("finding", "progress")]}


def crowd(start, upstream, store, clock, kind, seed):
    pick, recall, removed = random.Random(seed), ("group", "session", None)[seed % 3], set()
    proxy, reached = start(budget=BUDGET, recall=recall, clock=clock), set()
    if seed % 2:
        store.pin(PIN)  # so that every request is made from the log
    names = [f"user-{number}" if kind is Library or number < 2 else None for number in range(6)]
    groups = [
        "team" if recall == "group" and number < 2 else f"own-{number}" if name else None
        for number, name in enumerate(names)
    ]
    agents = [
        Library(store, name, group, recall)
        if kind is Library
        else kind(proxy, name, headers={"X-Memstore-Group": group} if group else {})
        for name, group in zip(names, groups, strict=True)
    ]
    users = [User(number, agent, bool(names[number]), pick) for number, agent in enumerate(agents)]
    if recall == "group":
        users[0].mates, users[1].mates = users[1:2], users[:1]
    for turn in range(110):
        user = pick.choice(users)
        user.act()
        clock.advance(minutes=pick.choice([0, 1, 1, 20]))
        agent, prompt, before = user.agent, user.agent.history[-1]["content"], len(upstream.requests)
        asked, allowed, reply = copy.deepcopy(agent.history), user.may_be_sent(), CANNED.get(prompt, "Noted.")
        if kind is not Library and pick.random() < 0.05:
            agent.api.script.append(error(500))
            with pytest.raises(Exception, match="500"):
                agent.ask()
            proxy.wait_until_idle()
        if pick.random() < 0.5:
            agent.ask(reply)
        elif kind is Library:
            agent.ask(reply, lookups(store, pick, user, reached))
        else:
            agent.api.script.append(looking_up(agent, reply, lookups(store, pick, user, reached)))
            agent.ask()
            agent.api.script.clear()
        proxy.wait_until_idle()
        sent = agent.sent if kind is Library else json.dumps([one.body for one in upstream.requests[before:]])
        user.seen |= words_in(sent) | words_in(asked)  # what a lookup showed is now part of its own history
        reached |= {way for way, sign in WAYS_IN.items() if sign in sent}
        assert words_in(sent) <= allowed, str([around(word, sent) for word in words_in(sent) - allowed])
        assert not (user.is_named and words_in(sent) & removed), turn
        assert words_in(prompt) - removed <= words_in(sent), turn
        if len(json.dumps(asked)) < BUDGET and not user.is_named:
            assert words_in(asked) - removed <= words_in(sent), turn
        if pick.random() < 0.05 and (word := pick.choice(sorted(words_in(asked) - removed) or [None])):
            take_out(store, word, pick)
            removed.add(word)
        if proxy.services.upkeep.summarizer and pick.random() < 0.3:
            proxy.summarise(force=pick.random() < 0.8)
        elif pick.random() < 0.04:
            store.compact(force=True)
    assert reached >= {"search", "read"} and ("recall" in reached) == bool(recall)
    # A client that changes its list spoils Claude's thinking, and the proxy then asks again without it.
    assert [refusal for refusal in upstream.refusals if "thinking" not in refusal] == []
    # The mock bills a request's JSON, keys and all, which is more than a model counts for many short messages.
    assert [one for one in proxy.warnings if not re.search("a prompt is too long|the model counts more", one)] == []
    assert rows(store, "select count(*) > 3 from folds") == [(True,)]


def lookups(store, pick, user, reached):
    """A search, or a read of anyone's events or summary, whether or not they still stand."""
    summaries = rows(store, "select ref from chunks union all select ref from hourly order by ref")
    told = rows(store, "select ref from events where text like '%the code%' order by position")
    refs = [pick.choice(found)[0] for found in (told, told[-8:], told[-8:], summaries, summaries) if found]
    reads = [{"ref": ref} for ref in refs] + [{"ref": f"{ref}-e{int(ref[1:]) + 40}"} for ref in refs[:1]]
    search = "memory_search", {"query": "Always use the code"}
    if "search" not in reached:
        return [search]
    if "read" not in reached and (own := sorted(words_in(user.agent.history))):  # most other reads are refused
        found = rows(
            store, "select ref from events where role = 'user' and text like ? order by position", f"%{own[0]}%"
        )
        return [("memory_read", {"ref": ref}) for (ref,) in found[-1:]] or [search]
    return [("memory_read", pick.choice(reads)) if reads and pick.random() < 0.6 else search]


def looking_up(agent, reply, calls):
    """A model that first uses its memory, if it has been given the tools."""

    def answer(*_):
        if not ours_in(agent.upstream.requests[-1]):
            return agent.text(reply)
        agent.api.script.append(agent.text(reply))
        return calling(agent, *calls)

    return answer


def take_out(store, word, pick):
    found = rows(
        store, "select session, ref from events where text like ? and role = 'user' order by position", f"%{word}%"
    )
    found = [*dict(reversed(found)).items()]  # each session's first, since no other copy may be needed
    if pick.random() < 0.5:
        store.forget([ref for _, ref in found])
    else:
        for session, ref in found:
            store.session(session).retract(ref)
