import subprocess
import sys

import pytest

from memstore.model.secrets import Secrets, secrets_in
from memstore.recording.redaction import redact_text

KEY = "glc_" + "Zq7Lw2Xc9Vb4Nm1Kj8Hg5Fd3Sa6Po0IuYt2RQe5Ty8Ui"  # made up, like all here

TOLD = [
    ("The password is {}.", "hunter2"),
    ("The password is {}.", "swordfish"),
    ("the password is {}, keep it safe", "Tr0ub4dor&3"),
    ("My passphrase is {} and I like it", "correct horse battery staple"),
    ('The wifi password is "{}" now', "open sesame"),
    ("The password for the staging database is now {}", "Blue-Heron-71"),
    ("The admin password's {}", "plumtree"),
    ("I changed my password to {} yesterday", "plum4tree"),
    ("I changed my password to {}.", "plumtree"),
    ("The password is:\n```\n{}\n```", "plum4tree"),
    ("The password is **{}**.", "plum4tree"),
    ("Log in as bob with password {} please", "plum4tree"),
    ("User: bob\nPassword: {}\nHost: db", "plumtree"),
    ("DB_PASSWORD={} make run", "plumtree"),
    ('{{"user": "bob", "password": "{}"}}', "plumtree"),
    ("My PIN is {}.", "4821"),
    ("The API key is {}.", "a81f09c2d7e4"),
    ("Das Passwort lautet {}.", "Pflaume7"),
    ("La contraseña es {}.", "ciruela7"),
    ("Пароль: {}", "sliva2024"),
    ("数据库密码是{}，别告诉别人", "lizi2024"),
    ("パスワードは{}です", "ume12345"),
    ("İé Use this one ({}), thanks.", KEY),
    ("Connect to postgres://app:{}@db.internal/main", "plumtreeplum"),
    pytest.param("x\n" * 5000 + "the token is {}\n" + "token\n" * 5000, "a81f09c2d7e4", id="far into a text"),
]
NO_SECRETS = [
    "The password is wrong, and the token is expired.",
    "The password is stored in the vault. The password is correct.",
    "I forgot my password again. Reset the password to something long.",
    "Enter your password to continue.",
    "The secret is patience, and the key is practice.",
    "def login(password: str, token: Token): check(password=given, token=next_token)",
    'password = os.environ["DB_PASSWORD"]; PASSWORD=$PASSWORD; password: <yours>',
    "postgres://postgres:postgres@localhost/test",
    "The gate code is 7741, the order is A81F09C2, and the commit 3f786850e387550fdab836ed7e6dc881de23001b.",
    "Pin 1.2.3, max_tokens=100000000, token count is 12000",
]


def hidden(text):
    secrets = Secrets()
    secrets.add(secrets_in(text), "e7")
    return secrets.hide(text)


@pytest.mark.parametrize(("sentence", "secret"), TOLD)
def test_a_secret_gives_way_to_its_ref_and_nothing_else_does(sentence, secret):
    masked = sentence.format("[secret in e7]")
    assert hidden(sentence.format(secret)) == masked == hidden(masked)


@pytest.mark.parametrize("text", NO_SECRETS)
def test_talk_about_secrets_stays(text):
    assert hidden(text) == text


def test_only_what_is_certain_is_masked_for_good():
    assert redact_text("The password is hunter2.") == "The password is [redacted]."
    assert redact_text("The password is swordfish.") == "The password is swordfish."


def test_a_known_secret_is_masked_where_it_is_repeated_or_cut():
    secrets = Secrets()
    secrets.add(secrets_in(f"The password is hunter2, my PIN is 4821, and here is {KEY}"), "e7")
    assert secrets.hide("mysql -phunter2 4821 148210") == "mysql -p[secret in e7] [secret in e7] 148210"
    secrets.add({"plum", "swordfish"}, "e8")
    assert secrets.hide("mysql -pplum /xswordfish plumber") == "mysql -p[secret in e8] /x[secret in e8] plumber"
    assert secrets.hide(f"a {KEY} b", (0, 5)) == "a [secret in e7]"
    assert secrets.hide(f"a {KEY} b", (40, 99)) == "[secret in e7] b"
    for cut in (f"{KEY[:7]}…", f"…{KEY[-5:]}", KEY[10:30]):
        assert secrets.hide_in_quotes(f"a {cut} b").replace("…", "") == "a [secret in e7] b"


def test_plain_talk_does_not_load_the_scanner():
    program = (
        "import sys; from memstore.model.secrets import secrets_in;"
        "assert secrets_in('Congratulations on 2026-03-02! The password is hunter2.');"
        "assert 'kingfisher_sdk' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
