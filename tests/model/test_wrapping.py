"""A person's words inside a program's envelope."""

import json

import pytest

from memstore.model.wrapping import without_wrapping

SAID = 'I have moved to "Quay Side".'


@pytest.mark.parametrize(
    ("text", "sender"),
    [
        (json.dumps({"id": 7, "sender": "Ann", "text": SAID}), "Ann"),
        (json.dumps({"from": {"id": 7}, "message": SAID}), ""),
        (f"[Signal Ann id:55 2026-03-02 09:15] {SAID}", "Signal Ann"),
        (f"[2/3/26, 9:15] {SAID}", ""),
        (f"<page_context url='/rugs'>\nRugs\n</page_context>\n{SAID}\n<meta>web</meta>", ""),
    ],
)
def test_the_words_are_taken_out(text, sender):
    assert without_wrapping(text) == (SAID, sender)


@pytest.mark.parametrize(
    "text",
    [
        "[Now at 15:30] Please tell the others.",
        "[Signal Ann 2026-03-02 09:15]",
        "<context>All that I have to say.</context>",
        "<email>Dear Ann</email> Answer this.",
        "What does <context> mean?",
        json.dumps({"text": "Answer this.", "letter": "Dear Ann. " * 40}),
        json.dumps({"query": "rugs", "text": "Rugs are in stock."}),
        json.dumps({"text": 7}),
        '{"text": "cut',
        '{"a":' * 3000,
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_stays_whole(text):
    assert without_wrapping(text) == (text, "")
