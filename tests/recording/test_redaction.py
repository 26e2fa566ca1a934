import json
import random
import string

import pytest

from memstore.recording.redaction import MASK, redact_text
from tests.support.messages import calls, result, user, work
from tests.support.traces import files_holding_now

pytestmark = pytest.mark.slow  # the scanner compiles its rules on first use
_chance = random.Random(7)


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_chance.choices(alphabet, k=length))


SECRETS = {
    "anthropic": ("é sk-ant-api03-", made_up(93), "AA"),
    "openai": ("sk-proj-", made_up(48), ""),
    "github": ("ghp_", made_up(36), ""),
    "hugging face": ("é\0 hf_", made_up(34, string.ascii_letters), ""),
    "aws id": ("AKIA", made_up(16, string.ascii_uppercase), ""),
    "aws secret": ("aws_secret_access_key = ", made_up(40), ""),
    "url": ("postgres://app:", made_up(14), "@db.internal/main"),
    "header": ("curl -H 'Authorization: Bearer ", made_up(40), "'"),
    "variable": ('export SERVICE_TOKEN="', made_up(20) + "7", '"'),
    "private key": ("-----BEGIN RSA PRIVATE KEY-----\n", made_up(64), "\n"),
    "flag": ("deploy --db-password ", made_up(12) + "7", " --yes"),
    "quoted flag": ("deploy --api-key '", made_up(12) + "&7", "'"),
}


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_masked_wherever_it_is_written(open_store, name):
    secret, text = SECRETS[name][1], f"start\n{''.join(SECRETS[name])}; end"
    store = open_store(redact=True)
    session = store.session("work", meta={"env": text})
    refs = session.log_many([text, calls("c1", command=text), result("c1", [{"type": "text", "text": text}])])
    session.log(user("hi"), meta={"env": [text]})
    session.decide(text, text)
    session.attach("env", text)
    store.resolve(session.note("question", text), text, text)
    assert files_holding_now(store, secret) == []
    shown = store.get(refs[0]).text
    assert shown.startswith("start\n") and MASK in shown and shown.endswith("; end")
    assert json.loads(store.get(refs[1]).calls[0].arguments) == {"command": shown}


def test_imports_are_masked_and_the_environment_can_ask_for_it(store, cli, tmp_path, monkeypatch):
    secret, path = made_up(30), tmp_path / "run.jsonl"
    path.write_text(json.dumps({"role": "user", "content": "hi", "api_key": secret}))
    monkeypatch.setenv("MEMSTORE_REDACT", "1")
    cli("import", path)
    assert files_holding_now(store, secret) == [] and store.get("e1").message["api_key"] == MASK


def test_other_text_is_stored_exactly(open_store):
    token = "".join(SECRETS["github"])
    messages = [
        *work(1),
        user("commit 3f786850e387550fdab836ed7e6dc881de23001b, max_tokens=100000000, token = next_token, \ud83d"),
        user("password: see the vault; pip install sk-learn-contrib-something-long"),
        user("deploy --password --port-3306 --token-file keys/2026.txt; the token 20261225abc"),
        user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA/AKIA" + "B" * 16 + "/AA"}}]),
        {"type": "reasoning", "encrypted_content": token},
    ]
    store = open_store(redact=True)
    assert [store.get(ref).message for ref in store.session("work").log_many(messages)] == messages
    plain = open_store("plain")
    assert plain.get(plain.session("work").log(token)).text == token


def test_masking_twice_changes_nothing():
    masked = redact_text("\n".join(map("".join, SECRETS.values())))
    assert redact_text(masked) == masked
