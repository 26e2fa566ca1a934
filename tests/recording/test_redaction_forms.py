import json

import pytest

from memstore.recording.redaction import MASK, redact_json

pytestmark = pytest.mark.slow  # the scanner compiles its rules on first use


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ('password="P@ss$w0rd123"', "w0rd"),
        ("DB_PASSWORD: 'Tr0ub4dor&3xyz'", "xyz"),
        ({"password": "c0rrect(horse)"}, "horse"),
        ({"Authorization": "Basic dXNlcjpwYXNzd29yZA=="}, "dXNl"),
        (json.dumps([{"output": "x\nghp_" + "aB3d" * 9}]), "aB3d"),
        ("-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n" + "lQOYBF0x" * 8, "lQOY"),
        ('{"é": "\\ud800", "token": "abcdefg12345"}', "abcdefg"),
    ],
)
def test_a_secret_is_masked_whole(value, secret):
    masked = redact_json(json.dumps(value, ensure_ascii=False))
    assert MASK in masked and secret.encode() not in masked.encode()
    assert redact_json(masked) == masked


def test_a_template_is_not_a_secret():
    text = json.dumps(['password="${DB_PASSWORD_2}"', {"token": "<your-token-123>"}])
    assert redact_json(text) == text
