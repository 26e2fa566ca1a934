import pytest

from memstore.model.outcomes import failure_line
from tests.support.messages import result

FAILURES = [
    "Traceback (most recent call last):\n  File 'a.py'\nKeyError: 'x'",
    "Exit code 2\nls: cannot access 'x'",
    "<returncode>1</returncode>\n<output>\n</output>",
    '{"output": "", "exit_code": 127}',
    "....F\n=== 1 failed, 4 passed in 0.2s ===",
    "Error: file has not been read yet",
    "\x1b[31mfatal: not a git repository\x1b[0m",
    "bash: rg: command not found",
    "reading input\nSegmentation fault (core dumped)",
    "Build failed.",
]
SUCCESSES = [
    "5 passed in 0.1s",
    "Exit code 0\nerror: this line is only in a log that was printed",
    "def f():\n    raise ValueError('x')",
    '{"error": null, "rows": 3}',
    "Error handling is described in chapter 4",
    "error.go\nmain.go",
    "error/\nsrc/",
    "exception.py:12: class Timeout",
    '{"error": []}',
    "0 failed",
    "No tests failed.",
    "",
]


@pytest.mark.parametrize("output", FAILURES + SUCCESSES)
def test_the_error_flag_follows_the_output(store, session, output):
    assert store.get(session.log(result("a", output))).is_error == (output in FAILURES)


def test_the_callers_flag_beats_the_providers_and_the_providers_beats_the_rule(store, session):
    block = {"type": "tool_result", "tool_use_id": "a", "content": "Error: nothing", "is_error": False}
    message = {"role": "user", "content": [block]}
    assert not store.get(session.log(message)).is_error
    assert store.get(session.log(message, is_error=True)).is_error


def test_a_count_of_no_failures_is_not_the_error():
    assert failure_line("test result: ok. 0 passed; 0 failed\ntest remove ... FAILED") == "test remove ... FAILED"
