import json
import random

import pytest

from memstore.reading.passages import BULK, DOCUMENT, EDGE, IDS, ODD, WHOLE
from memstore.reading.results import read_result

NAMES = "Ilse Jorg Kemal Luz Mirko Noor Otto Pilar Quim Runa Sven Tyra".split()


def pieces(output, form):
    text = output if isinstance(output, str) else json.dumps(output)
    return " ".join(piece.text for piece in read_result(text).pieces if piece.form == form)


def scans(count):
    return [{"at": f"2026-05-{day + 1:02}", "by": NAMES[day % 12], "gate": day * 37} for day in range(count)]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: text,
        lambda text: json.dumps({"content": [{"type": "text", "text": text}]}),
        lambda text: json.dumps({"ok": True, "exit_code": 0, "stdout": json.dumps({"result": text})}),
        lambda text: f"Wall time: 0.2 seconds\nOutput:\n{text}",
        lambda text: f"{text}\n\nThe token runs out soon.",
    ],
)
def test_cheap_fields_are_whole_and_a_long_list_is_counted_however_they_are_wrapped(wrap):
    text = wrap(json.dumps({"scans": scans(12), "parcel": "P-71", "grams": 830}))
    reading = read_result(text)
    assert "parcel=P-71, grams=830" in pieces(text, WHOLE)
    assert (reading.bulk, reading.bulk_name) == (12, "scans")


def test_json_that_a_host_cut_short_is_read_as_far_as_it_goes():
    text = json.dumps({"stdout": json.dumps({"parcel": "P-71", "grams": 830, "scans": scans(40)})})[:700]
    assert pieces(text, WHOLE) == "parcel=P-71, grams=830" and read_result(text).bulk_name == "scans, cut short"
    assert "to=Pas…" in pieces('{"parcel": "P-71", "to": "Pas', WHOLE)
    assert "83" not in pieces('{"parcel": "P-71", "grams": 83', WHOLE)


def test_a_field_that_repeats_an_argument_is_left_out_and_a_hash_stands_apart():
    text = json.dumps({"parcel": "P-71", "trace": "9f" * 16, "grams": 830})
    found = [(piece.form, piece.text) for piece in read_result(text, arguments=["P-71"]).pieces]
    assert found == [(WHOLE, "grams=830"), (IDS, f"trace={'9f' * 16}")]


def test_the_row_with_a_rare_value_stands_out():
    rows = [row | {"state": "lost" if row["gate"] == 259 else "seen"} for row in scans(30)]
    assert pieces(rows, ODD) == "items (at, by, gate, state): 2026-05-08, Pilar, 259, lost"


def test_the_line_of_another_kind_stands_out_from_lines_that_differ_in_numbers():
    lines = [f"v{n % 7} = (v{n % 5} ^ {n * 7919:#x}) << {n % 9};" for n in range(40)]
    lines[17] = "table[3] = 0x2a;"
    assert pieces("\n".join(lines), ODD) == "table[3] = 0x2a;" and read_result("\n".join(lines)).bulk == 39


def test_lines_that_differ_in_names_are_routine_and_a_records_own_fields_are_not():
    history = [f"2026-05-{day:02} {name} hat die Akte gelesen und abgelegt" for day, name in enumerate(NAMES, 1)]
    text = "\n".join(["Ort: Passau", "Betrag: 412 EUR", *history])
    assert pieces(text, ODD) == "Ort: Passau | Betrag: 412 EUR" and "Kemal" in pieces(text, BULK)


@pytest.mark.parametrize(
    "rule",
    [
        "A parcel over thirty kilos goes by freight, unless it is marked urgent.",
        "三十公斤以上的包裹走货运，除非标明加急。其余的都走普通邮路。",
    ],
)
def test_prose_behind_bulk_is_a_document(rule):
    assert pieces({"edits": scans(12), "text": rule}, DOCUMENT).replace(" ", "") == rule.replace(" ", "")


@pytest.mark.parametrize(
    ("answer", "failed"),
    [
        ({"ok": False, "why": "locked"}, True),
        ({"result": json.dumps({"error": "no such box"})}, True),
        ({"returncode": 2, "output": "x"}, True),
        ({"error": None, "rows": 3}, False),
        ({"job": "J-1", "last_run": {"error": "timeout"}}, False),
    ],
)
def test_an_answer_can_say_that_the_call_failed(answer, failed):
    assert read_result(json.dumps(answer, indent=1)).says_failed == failed


@pytest.mark.parametrize(
    "output",
    [
        "[" * 100_000,
        '{"a":' * 400 + '"start"' + "}" * 400,
        '{"start": [1, 2 ... 3}',
        "start " + "x y " * 250_000,
        json.dumps({"start": "wide " * 200_000}),
        json.dumps({f"start{n}": [[n] * 50] * 9 for n in range(3000)}),
        "\n".join(f"start({random.Random(n).choices(NAMES, k=6)})" for n in range(20_000)),
        json.dumps({"start": "\ud800\0\x1b[31m\u2028"}),
    ],
    ids=range(8),
)
def test_any_output_gives_few_short_pieces_on_one_line_each(output):
    found = [piece.text for piece in read_result(output).pieces]
    assert found and sum(map(len, found)) < 30_000 and all(text.splitlines() == [text] for text in found)
    assert "".join(found).encode()


def test_a_record_inside_an_answer_keeps_its_own_success():
    text = json.dumps({"ok": True, "steps": 2, "event": {"task": "T-4", "success": True}})
    assert pieces(text, WHOLE).endswith("event: task=T-4, success=true") and "ok=" not in pieces(text, WHOLE)


def test_a_document_on_one_line_is_counted_and_read_to_its_end():
    reading = read_result("The crate was sent by sea, as agreed. " * 2000 + "The last one was lost.")
    assert reading.total == 2001 and reading.pieces[-1].text.endswith("The last one was lost.")


def test_a_long_odd_line_shows_that_it_is_cut():
    odd = "The crate was sent by sea, as agreed. " * 52 + "They say the sum is 1234567890 euros."
    routine = [f"row {n} is in order" for n in range(60)]
    assert "The crate" in (text := pieces("\n".join([*routine, odd, *routine]), DOCUMENT)) and text.endswith("…")


def test_an_id_from_the_command_and_all_but_a_records_first_links_are_left_out():
    job = "3f0c9a52-77d1-4e0b-9a55-0c1de2b7a9f4"
    record = {"id": job, "state": "queued"} | {f"{name}_url": f"https://ci.example/{name}" for name in NAMES}
    text = " ".join(piece.text for piece in read_result(json.dumps(record), arguments=[f"ci start {job}"]).pieces)
    assert "state=queued" in text and job not in text and text.count("https://") == 3


def disks(count):
    states = ["free" if n % 5 == 2 else "attached" for n in range(count)]
    keys = [f"vault:{random.Random(n).getrandbits(256):x}" for n in range(count)]
    return [{"zone": "ab"[n % 2], "disk": f"d-{n}", "state": states[n], "key": keys[n]} for n in range(count)]


def test_the_rows_that_lack_the_usual_value_stand_apart():
    odd = pieces(disks(40), ODD)
    assert odd.count("free") == 8 and "attached" not in odd


def test_a_wide_column_names_its_row_by_a_value_of_its_own():
    assert "key of d-3: vault:" in pieces(disks(20), EDGE)
