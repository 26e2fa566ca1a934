"""LoCoMo and LongMemEval as their authors publish them, turned into one form.

A conversation is {"turns": [{"ts", "message"}], "questions": [{"question", "answer", "type", "evidence"}]},
and evidence holds indexes of turns. Questions with no answer, or whose evidence names no turn, are left out.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from workload import Message

Json = dict[str, Any]

_UNANSWERABLE = 5  # LoCoMo's category


def conversations(path: Path) -> Iterator[Json]:
    """Those in locomo10.json, in longmemeval_s.json, or in a folder of files that each hold one in this form."""
    for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
        content = json.loads(file.read_text(encoding="utf-8"))
        if isinstance(content, dict):
            yield content
        else:
            made = (_locomo(item) if "qa" in item else _longmemeval(item) for item in content)
            yield from (conversation for conversation in made if conversation["questions"])


def _turn(start: str, layout: str, seconds_later: int, message: Message) -> Json:
    ts = datetime.strptime(start, layout).replace(tzinfo=UTC) + timedelta(seconds=seconds_later)
    return {"ts": ts.isoformat(), "message": message}


def _locomo(sample: Json) -> Json:
    talk, turns, places = sample["conversation"], list[Json](), dict[str, int]()
    for key in sorted((key for key in talk if re.fullmatch(r"session_\d+", key)), key=lambda key: int(key[8:])):
        for index, said in enumerate(talk[key]):
            photo = f" [photo: {said['blip_caption']}]" if said.get("blip_caption") else ""
            role = "user" if said["speaker"] == talk["speaker_a"] else "assistant"
            message = {"role": role, "name": said["speaker"], "content": said["text"] + photo}
            places[said["dia_id"]] = len(turns)
            turns.append(_turn(talk[f"{key}_date_time"], "%I:%M %p on %d %B, %Y", 20 * index, message))
    questions = [
        {"question": qa["question"], "answer": qa["answer"], "type": f"category-{qa['category']}", "evidence": evidence}
        for qa in sample["qa"]
        if qa["category"] != _UNANSWERABLE and (evidence := [places[at] for at in qa["evidence"] if at in places])
    ]
    return {"turns": turns, "questions": questions}


def _longmemeval(item: Json) -> Json:
    turns, evidence = list[Json](), []
    sessions = zip(item["haystack_dates"], item["haystack_sessions"], strict=True)
    for date, session in sorted(sessions, key=lambda pair: pair[0]):
        for index, said in enumerate(session):
            if said.get("has_answer"):
                evidence.append(len(turns))
            turns.append(_turn(date, "%Y/%m/%d (%a) %H:%M", index, {"role": said["role"], "content": said["content"]}))
    question = {"question": item["question"], "answer": item["answer"], "type": item["question_type"]}
    is_answerable = evidence and not item["question_id"].endswith("_abs")
    return {"turns": turns, "questions": [question | {"evidence": evidence}] if is_answerable else []}
