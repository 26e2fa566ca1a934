"""Recording billed usage and task scores."""

import sys

from memstore.errors import InvalidInput
from memstore.model.checks import MAX_KEY, check_name, check_text
from memstore.model.usage import read_usage
from memstore.recording.recorder import Recorder, Target
from memstore.storage.writer import fingerprint


def log_usage(recorder: Recorder, target: Target, model: str, usage: object, key: str | None) -> int:
    """Return the input that was billed."""
    billed = read_usage(usage)
    data = {"model": check_name(model, "the model"), "purpose": "agent", **billed}
    hashed = None if key is None else fingerprint(target.name, "usage", check_text(key, "the key", MAX_KEY))
    if hashed:
        with recorder.log.read() as reader:
            if reader.key_position(hashed) and not reader.session(target.name):
                return 0  # a late retry must not bring back a forgotten name
    with recorder.write(target) as (writer, _):
        writer.append_measure(target.name, recorder.log.now(), "usage", data, hashed)
    return billed["input_tokens"]


def score(recorder: Recorder, target: Target, name: str, value: float) -> None:
    if not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
        raise InvalidInput(f"a score must be a finite number, not {value!r:.40}")
    data = {"name": check_name(name, "the score's name"), "value": float(value)}
    with recorder.write(target) as (writer, _):
        writer.append_measure(target.name, recorder.log.now(), "score", data)
