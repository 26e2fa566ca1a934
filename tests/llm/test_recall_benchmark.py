import json
import subprocess
import sys

import pytest

from tests.support.data import ROOT
from tests.support.hosted import chat

pytestmark = pytest.mark.slow

LOCOMO = {
    "conversation": {
        "speaker_a": "First",
        "speaker_b": "Second",
        "session_10_date_time": "12:05 am on 2 June, 2023",
        "session_10": [{"speaker": "Second", "dia_id": "D10:1", "text": "too long to fit " * 900}],
        "session_2_date_time": "1:56 pm on 8 May, 2023",
        "session_2": [{"speaker": "First", "dia_id": "D2:1", "text": "My kite is red.", "blip_caption": "a kite"}],
        "session_11_date_time": "3:00 pm on 9 June, 2023",
    },
    "qa": [
        {"question": "What colour is the kite?", "answer": "red", "category": 4, "evidence": ["D2:1"]},
        {"question": "What kite is too long?", "answer": 2023, "category": 1, "evidence": ["D2:1", "D10:1"]},
        {"question": "Who?", "answer": "none", "category": 3, "evidence": ["D"]},
        {"question": "What colour is the boat?", "adversarial_answer": "red", "category": 5, "evidence": ["D2:1"]},
    ],
}
LONGMEMEVAL = {
    "question_id": "one",
    "question_type": "single-session-user",
    "question": "What colour is the kite?",
    "answer": "red",
    "haystack_dates": ["2023/05/27 (Sat) 10:20", "2023/05/25 (Thu) 20:21"],
    "haystack_sessions": [
        [{"role": "user", "content": "My kite is red.", "has_answer": True}],
        [{"role": "assistant", "content": "too long to fit " * 900}],
    ],
}


@pytest.mark.parametrize(
    ("published", "rows"),
    [
        (
            [LOCOMO],
            ["category-1 | 1 | 50.0% | 0.0%", "category-4 | 1 | 100.0% | 100.0%", "all | 2 | 75.0% | 50.0%"],
        ),
        (
            [LONGMEMEVAL, LONGMEMEVAL | {"question_id": "two_abs"}],
            ["single-session-user | 1 | 100.0% | 100.0%", "all | 1 | 100.0% | 100.0%"],
        ),
    ],
)
def test_it_reads_the_published_layouts_and_scores_a_models_answers(api, tmp_path, published, rows):
    (path := tmp_path / "set.json").write_text(json.dumps(published))
    api.answer = lambda prompt: chat("Red." if "My kite is red." in prompt else "Unknown.")
    with api.served():
        options = f"--budget 600 --model mock --base-url {api.url}/v1".split()
        command = [sys.executable, ROOT / "benchmarks" / "recall.py", path, *options]
        table = subprocess.check_output(command, text=True, timeout=300)
    assert [line.strip("| ") for line in table.splitlines()[2:]] == rows
