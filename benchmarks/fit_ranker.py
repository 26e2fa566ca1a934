"""Fit the ranker's weights, and write them to memstore/reading/weights.json.

A passage is a positive example at a moment if it holds evidence for one of that moment's key facts.
Rules are fitted on rule_examples.tsv, which is model-written, against what users say in ordinary chats.
With --leave-out, nothing is written: each run is replayed with weights fitted on the others.
"""

import argparse
import json
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import numpy.typing
from key_facts import Fact, load_facts, normalise
from retention import replay
from workload import Run

from memstore.model.records import Event
from memstore.reading import ranker
from memstore.reading.digest import digest_of
from memstore.reading.passages import BULK, Passage
from memstore.reading.prose import sentences_in, words_in
from memstore.reading.ranker import AGE_FEATURES, FEATURES, POOL_FEATURES, Setting, cues_in, features_of
from memstore.reading.steps import read_steps

Array = numpy.typing.NDArray[numpy.float32]

VOICES = sorted(set(ranker.VOICES.values()))
NAMES = [*FEATURES, *AGE_FEATURES, *POOL_FEATURES]
# How strongly each kind of weight is pulled toward zero.
SHARED_PENALTY, VOICE_PENALTY, WORD_PENALTY, RULE_PENALTY = 1.0, 4.0, 12.0, 1.0
RUNS_WITH_A_WORD = 9  # a rarer word would only identify its run
CHAT_SENTENCES = 2500


class Example(NamedTuple):
    run: str
    voice: str
    values: tuple[float, ...]  # in the order of NAMES
    words: frozenset[str]
    need: float  # from 0 to 1


def regress(rows: Array, labels: Sequence[float], penalties: Sequence[float]) -> list[float]:
    """Logistic regression with a penalty on each weight's square, by Newton's method."""
    fitted, penalty = numpy.zeros(len(penalties)), numpy.array(penalties)
    for _ in range(30):
        chances = 1 / (1 + numpy.exp(-(rows @ fitted.astype(rows.dtype))))
        slope = rows.T @ (chances - numpy.array(labels, rows.dtype)) + penalty * fitted
        step = numpy.linalg.solve((rows.T * (chances * (1 - chances))) @ rows + numpy.diag(penalty), slope)
        fitted -= step
        if abs(step).max() < 0.005:
            break
    return [round(float(weight), 2) for weight in fitted]


def examples_of(name: str, run: Run, facts: list[Fact]) -> Iterator[Example]:
    seen: list[tuple[float, ...]] = []

    def remember(speaker: str, text: str, form: str, from_start: int, from_end: int, setting: Setting) -> float:
        seen.append(features_of(text, form, from_start, from_end, setting))
        return len(seen) - 1  # as the score, so that a passage leads back to its features

    for at in sorted({fact.at for fact in facts}):
        events = [Event(n, name, n, n, json.dumps(message)) for n, (_, message) in enumerate(run[:at], 1)]
        digest = digest_of(events, read_steps(events, score=remember))
        pool = [passage for passage in digest.pool() if passage.form != BULK]
        needs, standing = needs_of(pool, [fact for fact in facts if fact.at == at]), digest.standing(pool)
        for passage, need in zip(pool, needs, strict=True):
            values = (*seen[int(passage.score)], *standing.features(passage))
            yield Example(name, ranker.VOICES[passage.speaker], values, words_in(passage.text), need)


def needs_of(pool: list[Passage], facts: list[Fact]) -> list[float]:
    """A passage is needed less where many others would do as well."""
    texts, needs = [normalise(passage.text) for passage in pool], [0.0] * len(pool)
    for quote in {quote for fact in facts for quotes in fact.evidence for quote in quotes}:
        words = quote.split()
        halves = [
            f" {' '.join(half)} " for half in (words[: len(words) // 2], words[len(words) // 2 :]) if len(half) > 2
        ]
        found = [index for index, text in enumerate(texts) if quote in text]
        found = found or [index for index, text in enumerate(texts) if any(half in text for half in halves)]
        for index in found:
            needs[index] = max(needs[index], 1 / math.sqrt(len(found)))
    return needs


def fit_passages(examples: list[Example]) -> dict[str, Any]:
    runs = Counter(word for _, word in {(one.run, word) for one in examples for word in one.words})
    words = sorted(word for word, count in runs.items() if count >= RUNS_WITH_A_WORD and word[0].isalpha())
    size, start = len(NAMES), len(NAMES) * (1 + len(VOICES))
    columns = {word: start + index for index, word in enumerate(words)}
    rows = numpy.zeros((len(examples), start + len(words)), numpy.float32)
    for row, example in zip(rows, examples, strict=True):
        own = size * (1 + VOICES.index(example.voice))
        row[:size] = row[own : own + size] = example.values
        row[[columns[word] for word in example.words if word in columns]] = 1
    penalties = [SHARED_PENALTY] * size + [VOICE_PENALTY] * (start - size) + [WORD_PENALTY] * len(words)
    penalties[:start:size] = [0.05] * (1 + len(VOICES))  # the constants
    fitted = regress(rows, [example.need for example in examples], penalties)
    voices = {
        voice: {name: round(fitted[at] + fitted[size * number + at], 2) for at, name in enumerate(NAMES)}
        for number, voice in enumerate(VOICES, 1)
    }
    known = {word: fitted[column] for word, column in columns.items() if abs(fitted[column]) >= 0.05}
    return {"voices": voices, "words": known}


def fit_rules(chats: list[Path]) -> dict[str, float]:
    lines = Path(__file__).with_name("rule_examples.tsv").read_text(encoding="utf-8").splitlines()
    examples = [(cues_in(text), label == "rule") for label, text in (line.split("\t") for line in lines)]
    turns = (turn["message"] for path in chats for turn in json.loads(path.read_text(encoding="utf-8"))["turns"])
    said = (turn["content"] for turn in turns if turn["role"] == "user" and len(turn["content"]) < 600)
    chatter = sorted({sentence for text in said for sentence in sentences_in(" ".join(text.split()))})
    chatter = chatter[:: max(1, len(chatter) // CHAT_SENTENCES)]
    uses = Counter(cue for cues, _ in examples for cue in cues)
    examples += [(cues_in(sentence), False) for sentence in chatter]
    common = Counter(cue for cues, _ in examples for cue in cues)
    columns = {
        cue: index for index, cue in enumerate(cue for cue in sorted(common) if uses[cue] > 1 or common[cue] > 20)
    }
    rows = numpy.zeros((len(examples), len(columns)), numpy.float32)
    for row, (cues, _) in zip(rows, examples, strict=True):
        row[[columns[cue] for cue in cues if cue in columns]] = 1
    fitted = regress(rows, [is_rule for _, is_rule in examples], [RULE_PENALTY] * len(columns))
    return {cue: weight for cue, weight in zip(columns, fitted, strict=True) if abs(weight) >= 0.15}


def install(path: Path, fitted: dict[str, Any]) -> None:
    parts = (
        f'"{name}": {json.dumps(part, ensure_ascii=False, separators=(",", ":"))}' for name, part in fitted.items()
    )
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")
    ranker.WEIGHTS = path
    ranker.weights.cache_clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="folders that have runs/ and facts/")
    parser.add_argument("--chats", type=Path, nargs="+", default=[], help="LongMemEval histories; else rules stay")
    parser.add_argument("--leave-out", type=int, metavar="BUDGET")
    options = parser.parse_args()
    runs = [run for folder in options.data for run in load_facts(folder / "runs", folder / "facts")]
    rules = {"rule_words": fit_rules(options.chats) if options.chats else ranker.weights().rule_words}
    examples = [example for run in runs for example in examples_of(*run)]
    if not options.leave_out:
        install(ranker.WEIGHTS, fit_passages(examples) | rules)
        print(
            f"Fitted on {len(examples):,} passages, of which {sum(one.need > 0 for one in examples):,} hold evidence."
        )
        return
    held: list[bool] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, run, facts in runs:
            install(Path(folder, "weights.json"), fit_passages([one for one in examples if one.run != name]) | rules)
            found = replay("memstore", options.leave_out, run[: max(fact.at for fact in facts) + 1], facts).held
            print(f"{name}: {sum(found)} of {len(found)}", flush=True)
            held += found
    print(f"Facts held, each run left out of the fitting: {sum(held) / len(held):.1%} of {len(held)}")


if __name__ == "__main__":
    main()
