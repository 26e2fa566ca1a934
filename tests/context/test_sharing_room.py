"""What gives way to what, when a notebook has less room than its steps would fill."""

import itertools
import json
import random
import re
import uuid

import pytest

from memstore.model.records import Event
from memstore.model.text import extract
from memstore.model.tokens import count_tokens
from memstore.reading.digest import digest_of
from memstore.reading.ledger import Tally
from memstore.reading.passages import BULK
from memstore.reading.steps import read_steps
from tests.support.messages import assistant, exchange, user
from tests.support.promises import checked_context

WORDS = ["".join(letters) + "um" for letters in itertools.permutations("glorvinst", 3)]


def sentences(seed, count):
    pick = random.Random(seed)
    return [f"The {' '.join(pick.sample(WORDS, 9))} is set apart." for _ in range(count)]


def looking(steps, start=0):
    looks = (exchange("get_dial", {"dial": f"D-{n}"}, {"level": 900 + n}) for n in range(start, start + steps))
    return list(itertools.chain.from_iterable(looks))


def notebook(session, messages, budget):
    session.log_many(messages)
    context = checked_context(session, budget)
    assert context.receipt.covered
    return context.text.partition("State of the work")[0]


def standing_of(messages):
    events = [Event(n, "work", n, n, json.dumps(message)) for n, message in enumerate(messages, 1)]
    digest = digest_of(events, read_steps(events))
    return digest, digest.standing(digest.pool())


def test_a_wait_that_is_made_again_and_again_does_not_age_an_action():
    def worth_after(steps):
        digest, standing = standing_of([user("Order it."), *exchange("send_order", {"to": "Nord"}, "Sent."), *steps])
        return standing.target_worth(digest.deeds[0])

    assert worth_after(exchange("warten", {"seconds": 60}, {"news": []}) * 200) > worth_after(looking(200)) * 0.9


def test_one_long_text_leaves_room_for_the_other_steps(session):
    messages = [user("Check the dials."), *looking(60)]
    messages += exchange("get_manual", {"topic": "dials"}, "\n\n".join(sentences(1, 60)))
    text = notebook(session, [*messages, *looking(14, 60)], 2000)
    assert "is set apart" in text and len(re.findall(r"\b9\d\d\b", text)) > 15


def test_what_was_read_of_a_file_gives_way_once_the_file_is_changed(session):
    messages = [user("Tidy the notes."), *looking(20)]
    for seed, name in enumerate(("old.md", "new.md", "kept.md", "changed.md")):
        messages += exchange("read_file", {"path": name}, " ".join(sentences(seed, 12)))
    messages += exchange("write_file", {"path": "changed.md", "content": "Nothing is left here."}, "Saved.")
    text = notebook(session, [*messages, *looking(20, 20)], 2000)
    kept, changed = (sum(one in text for one in sentences(seed, 12)) for seed in (2, 3))
    assert changed < kept


@pytest.mark.parametrize("was_known", [False, True])
def test_a_listing_of_what_the_agent_knew_already_is_no_list_to_work_through(was_known):
    names = [f"part-{n}.dat" for n in range(60)]
    uses = [one for name in names[::5] for one in exchange("weigh", {"file": name}, {"grams": len(name)})]
    listing = exchange("list_files", {}, "\n".join(names))
    digest, standing = standing_of([user("Weigh the parts."), *looking(8), *uses * was_known, *listing, *uses])
    assert all(standing.is_routine(one) for one in digest.passages if one.form == BULK) == was_known


def test_what_a_program_seldom_reports_is_kept_and_so_is_its_standing_order(session):
    order = "When the queue is empty, fetch another batch and start it, then report back."
    messages = [user("Run the batches.")]
    for n in range(60):
        state = "spoiled, with nothing saved" if n == 25 else "finished, with all of it saved"
        lines = [f"## Round {n}", f"- Waiting: {n % 7}", f"- Running: {n % 3}", f"- Batch number {700 + n} was {state}"]
        filler = [f"- The meter of line {line} stands at {n * line} units just now" for line in range(1, 6)]
        messages += [*exchange("advance", {"round": n}, {"hour": n}), user("\n".join([*lines, *filler, "", order]))]
    text = notebook(session, [*messages, *looking(90)], 1000)
    assert "725 was spoiled" in text and order in text and text.count("was finished") < 3


def test_a_long_argument_that_like_steps_share_is_said_once(session):
    jobs = [str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in range(12)]
    messages = [user("Staff the jobs.")]
    for (n, job), hand in itertools.product(enumerate(jobs), range(4)):
        messages += exchange("assign", {"job": job, "hand": f"H-{n * 4 + hand}"}, {"ok": True})
    text = notebook(session, messages, 1100)
    assert f"{jobs[6]}, H-24; [the same], H-25; [the same], H-26; [the same], H-27; {jobs[7]}, H-28" in text


def test_the_figures_between_a_pages_menus_are_kept(session):
    menu = [f"{WORDS[n]} and {WORDS[n + 150]} for {WORDS[n + 300]}" for n in range(140)]
    page = "\n".join([*menu[::2], "Lot 12, Harbour Road", "Sold for 445,000 in May", *menu[1::2]])
    messages = [user("What did the lot sell for?"), *exchange("browse", {"to": "sales"}, page)]
    assert "445,000" in notebook(session, [*messages, *looking(60)], 3000)


def test_a_message_sent_through_a_tool_is_not_begun_twice(session):
    letter = " ".join(sentences(5, 5))
    messages = [user("Tell them."), *exchange("send_message", {"content": letter}, json.dumps({"ok": True}))]
    assert notebook(session, [*messages, *looking(90)], 2000).count(letter[:40]) == 1


def test_a_cut_text_resumes_at_the_start_of_a_sentence():
    shown = extract(" ".join(sentences(7, 200)), 300, "e1", count_tokens)
    assert shown.rpartition("]\n")[2].startswith("The ")


def test_the_rules_that_were_read_from_a_file_outlast_an_amendment(session):
    rules = sentences(3, 6)
    messages = [user("Set the dials as RULES.md says."), *exchange("read_file", {"path": "RULES.md"}, " ".join(rules))]
    messages += [*looking(60), user("Skip the dials of the north wall from now on."), *looking(60, 60)]
    text = notebook(session, messages, 1200)
    assert all(rule in text for rule in rules)


def test_the_last_of_many_polls_says_since_when_they_were_made(store, session):
    session.log(user("Wait for the reply."))
    for _ in range(6):
        session.log_many(exchange("warten", {"seconds": 60}, {"news": [], "now": 1728975738.5}) * 50)
        store.compact(force=True)
    (made,) = re.findall(r"(?:called|calls warten) ×(\d+)", text := notebook(session, [], 2000))
    assert 290 <= int(made) < 300 and "since e2]" in text


def test_a_line_of_repeats_spans_them_all():
    digest, _ = standing_of([user("Wait."), *exchange("warten", {"seconds": 60}, {"news": []}) * 5])
    last = {digest.deeds[-1].key}
    assert Tally(digest.deeds, []).lines(set(), last, last)[0].text.startswith("e2-e10 calls warten ×5")


def test_an_odd_line_counts_for_less_in_one_of_many_slices_of_a_file():
    def worth_among(paths):
        lines = [f"40{n:02}: add r{n % 8}, {n * 7}" for n in range(60)]
        reads = [
            exchange("bash", {"command": f"sed -n {n}00,{n}60p {path}"}, "\n".join([*lines, f"stop with {WORDS[n]}"]))
            for n, path in enumerate(paths, 1)
        ]
        digest, standing = standing_of([user("Find it."), *looking(10), *itertools.chain.from_iterable(reads)])
        return standing.worth([one for one in digest.passages if "stop with" in one.text][-1])

    assert worth_among(["a.asm"] * 4) < worth_among(["a.asm", "b.asm", "c.asm", "d.asm"]) / 2


def test_a_long_reply_is_summed_up_by_the_bold_sentence_that_opens_its_last_section():
    verdict = "> **Nimm das blaue, und lass den Rest, wo er ist.**"
    parts = [f"## {WORDS[n]}\n\n{' '.join(sentences(n, 3))}" for n in range(4)]
    reply = "\n\n".join([*parts, "## Fazit", verdict, "Willst du mehr dazu wissen?"])
    digest, _ = standing_of([user("Welches nehme ich?"), assistant(reply)])
    assert digest.progress.task.reply.text == verdict
    assert max(digest.passages[1:], key=lambda one: one.score).text == verdict


def test_a_message_that_is_joined_to_the_notebook_stands_after_its_end(session):
    session.log_many([user("Check the dials."), *looking(80)])
    session.seam("checked", fold=True)
    session.log(user("Now reset them."))
    opening = checked_context(session, 2000).messages[0]["content"]
    assert opening.endswith("[memstore] End of the notebook.\n\nNow reset them.")
