"""The record of the caller's own parts."""

import pytest

from memstore.context.served import read_served, request_of
from memstore.errors import InvalidInput
from tests.support.messages import assistant, user

RULES = [f"Rule {n}: keep the {n}th handler pure, and say so." for n in range(150)]
SECRET = "ghp_" + "a1B2c3" * 6


def served_prompts(store, session):
    with store._services.log.read() as reader:
        requests = [request_of(reader, session.name, served) for served in read_served(reader, session.name)]
        stored = "".join(reader.serving_parts(session.name))
    return [request and request.instructions[0][1]["content"] for request in requests], stored


def converse(session, prompts, history):
    for prompt in prompts:
        history.append(user(f"Step {len(history)}."))
        session.fit([{"role": "system", "content": prompt}, *history], 64_000)
        history.append(assistant("Done."))


@pytest.mark.parametrize(
    "prompt",
    [
        lambda n: "\n".join([f"It is 09:{n:02}.", *RULES]),
        lambda n: " ".join([f"It is 09:{n:02}.", *RULES[:70], f"{n * 997} tokens are left.", *RULES[70:]]),
        lambda n: "".join(f"第{k}条规则要遵守。" for k in range(400)) + f"现在是{n}点",
        lambda n: "\n".join(RULES if n % 2 else [rule.upper() for rule in RULES]),
    ],
    ids=["dated", "in two places of one line", "Chinese", "two in turn"],
)
def test_a_prompt_that_changes_a_little_is_not_stored_whole_again(store, session, prompt):
    prompts = [prompt(n) for n in range(40)]
    converse(session, prompts, [])
    found, stored = served_prompts(store, session)
    assert found == prompts and len(stored) < 4 * len(ascii(prompts[0]))


def test_a_secret_in_what_changed_is_masked(open_store):
    store = open_store(redact=True)
    converse(session := store.session("work"), ["\n".join([*RULES, end]) for end in ("None.", f"Use {SECRET}.")], [])
    found, stored = served_prompts(store, session)
    assert "Use " in found[1] and SECRET not in found[1] + stored


def test_a_prompt_whose_whole_copy_has_expired_is_stored_whole_again(store, session, clock):
    prompts, history = ["\n".join([f"It is 09:{n:02}.", *RULES]) for n in range(4)], []
    converse(session, prompts[:1], history)
    clock.advance(hours=1)
    converse(session, prompts[1:2], history)
    with store._services.log.write() as writer:
        writer.drop_servings([session.name], store._services.log.now() - 1)
    converse(session, prompts[2:], history)
    assert served_prompts(store, session)[0] == [None, *prompts[2:]]


def delivered(store):
    with store._log.read() as reader:
        return len(reader.deliveries("work"))


def test_contexts_that_no_write_follows_are_recorded_in_batches_and_at_closing(open_store):
    logger, reader = open_store(), open_store()
    for n in range(300):
        logger.session("work").log(user(f"Part {n}."))
        reader.session("work").context(64_000)
    assert delivered(logger) == 256
    reader.close()
    assert delivered(logger) == 300


def test_a_write_that_fails_keeps_the_record_for_the_next(store, session):
    session.log(user("Go."))
    session.context(1000)
    with pytest.raises(InvalidInput):
        store.session("work", "another group").log("x")
    assert delivered(store) == 0
    session.log("x")
    assert delivered(store) == 1
