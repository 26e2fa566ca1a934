"""Evidence recall on long conversations: how much of a question's labelled evidence is in its context, whole.

It reads data/locomo10.json from github.com/snap-research/LoCoMo, longmemeval_s.json from
github.com/xiaowu0162/LongMemEval, or a folder in the form of recall_sets.py. With --model and --base-url, a model
also answers from each context, and the answers are scored by word overlap (F1) with the labelled ones.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import Any

from recall_sets import conversations
from workload import Clock, print_table, scratch_store

import memstore


def contexts(
    conversation: dict[str, Any], budget: int, embedder: object
) -> Iterator[tuple[dict[str, Any], str, float]]:
    """Each question, its context, and its recall."""
    clock = Clock()
    with scratch_store(clock, embedder=embedder) as store:
        session, turns = store.session("conversation"), conversation["turns"]
        session.log_many(memstore.Entry(turn["message"], turn["ts"]) for turn in turns)
        clock.now = datetime.fromisoformat(turns[-1]["ts"])
        store.compact(force=True)
        for question in conversation["questions"]:
            text = session.context(budget, query=question["question"], format="text").text
            words = " ".join(text.split())
            yield (
                question,
                text,
                mean(" ".join(turns[at]["message"]["content"].split()) in words for at in question["evidence"]),
            )


def overlap(given: str, labelled: str) -> float:
    ours, theirs = (Counter(re.findall(r"\w+", text.lower())) for text in (given, labelled))
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def answerer(model: str, base_url: str) -> Callable[[str, str], str]:
    from openai import OpenAI

    def answer(context: str, question: str) -> str:
        prompt = f"{context}\n\nAnswer from the text above, in as few words as you can: {question}"
        reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content or ""

    client = OpenAI(base_url=base_url)
    return answer


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("path", type=Path)
    arguments.add_argument("--budget", type=int, default=2000)
    arguments.add_argument("--embed", action="store_true", help="also search by meaning, with LocalEmbedder")
    arguments.add_argument("--model")
    arguments.add_argument("--base-url")
    options = arguments.parse_args()
    if bool(options.model) != bool(options.base_url):
        arguments.error("give --model and --base-url together")
    if not (options.path.is_file() or any(options.path.glob("*.json"))):
        arguments.error(f"{options.path} is neither a file nor a folder of .json files")
    answer = answerer(options.model, options.base_url) if options.model else None
    embedder, scores = memstore.LocalEmbedder() if options.embed else None, defaultdict(list)
    for conversation in conversations(options.path):
        for question, text, recall in contexts(conversation, options.budget, embedder):
            figures = (
                [recall, overlap(answer(text, question["question"]), str(question["answer"]))] if answer else [recall]
            )
            scores[question["type"]].append(figures)
    groups = [*sorted(scores.items()), ("all", [figures for some in scores.values() for figures in some])]
    rows = [
        [kind, str(len(some)), *(f"{mean(column):.1%}" for column in zip(*some, strict=True))] for kind, some in groups
    ]
    print_table(["Type", "Questions", "Evidence recall", *["Answer F1"] * bool(answer)], rows)


if __name__ == "__main__":
    main()
