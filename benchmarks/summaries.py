"""Replays runs in live order with a model's saved answers, and gives what the contexts hold and what they cost.

The summariser is the real one. Only its server is replaced, by a folder: a request that has no answer there is saved
as RUN/NAME.request.txt, and the replay waits for any model to answer it in RUN/NAME.answer.json. An answer reaches the
store one agent turn after it was asked for.

A request is named by its tier and events, and cites events by their number in the run. Chunks end where the saved ones
do, so answers outlive changes in wording, in checks and in folds.

With --facts, each run stops at its last labelled moment, and --write lays out the contexts and questions of those
moments for blind readers.
"""

import argparse
import json
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import httpx2
import openai
from workload import Message, Run, read_run

import memstore
from memstore.compactors.plan import Fill, ahead_of_fold
from memstore.llm.grounding import Sources
from memstore.llm.passages import EARLIER, Excerpt
from memstore.model.messages import MESSAGE_FRAMING
from memstore.model.records import Event
from memstore.model.tokens import count_tokens

CACHED, OUTPUT = 0.1, 5  # the prices of a cached and of an output token, where a new input token costs 1
REF = re.compile(r"\be\d+\b")


class SavedAnswers(memstore.OpenAISummarizer):
    def __init__(self, folder: Path) -> None:
        transport = httpx2.MockTransport(self._answer)
        client = openai.OpenAI(
            base_url="http://127.0.0.1:9", api_key="-", http_client=httpx2.Client(transport=transport)
        )
        super().__init__("saved", client, daily_tokens=10**9)
        self.folder, self.counts, self.dropped = folder, Counter[str](), list[str]()
        self.numbered: dict[str, str] = {}  # each event's ref in the saved files, by its ref in the store
        self._name, self._part = "", 0

    def summarize(self, job: memstore.SummaryJob) -> memstore.Draft | None:
        ends = [(one.position, one.position) for one in job.events]
        ends += [(one.first_event, one.last_event) for one in job.summaries]
        self._name, self._part = f"{job.tier}-{self._number(ends[0][0]):04}-{self._number(ends[-1][1]):04}", 0
        with suppress(memstore.MemstoreError):  # it would be given the same answer again
            return super().summarize(job)
        return None

    def ahead_of_fold(self, run: list[Event], fill: Fill) -> list[Event]:
        for saved in self.folder.glob(f"chunk-{self._number(run[0].position):04}-????.answer.json"):
            last = int(saved.name.partition(".")[0].rpartition("-")[2])
            events = [event for event in run if self._number(event.position) <= last]
            return events if self._number(events[-1].position) == last else []
        return ahead_of_fold(run, fill)

    def _number(self, position: int) -> int:
        return int(self.numbered[f"e{position}"][1:])

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        self._part += 1
        name = self._name if self._part == 1 else f"{self._name}-part{self._part}"
        body = json.loads(request.content)
        instructions, passages = (message["content"] for message in body["messages"])
        sent = count_tokens(instructions + passages + json.dumps(body["response_format"]))
        self.counts["calls"] += 1
        self.counts["input"] += sent
        if not (saved := self.folder / f"{name}.answer.json").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            lines = (json.loads(line) for line in passages.split("\n"))
            renumbered = (line | {"refs": [self.numbered[ref] for ref in line["refs"]]} for line in lines)
            text = "\n".join([instructions, "", *(json.dumps(line, ensure_ascii=False) for line in renumbered), ""])
            (self.folder / f"{name}.request.txt").write_text(text, "utf-8")
            print(f"waiting for {saved}", flush=True)
            while not (saved.exists() and saved.stat().st_size):
                time.sleep(0.1)
        answer = _with_refs(saved.read_text("utf-8"), {theirs: ours for ours, theirs in self.numbered.items()})
        self.counts["output"] += count_tokens(answer)
        self._check(name, passages, json.loads(answer)["claims"])
        usage = {"prompt_tokens": sent, "completion_tokens": count_tokens(answer)}
        return httpx2.Response(200, json={"choices": [{"message": {"content": answer}}], "usage": usage})

    def _check(self, name: str, passages: str, claims: list[Any]) -> None:
        lines = map(json.loads, passages.split("\n"))
        excerpts = [Excerpt(tuple(line["refs"]), line["from"], line["text"]) for line in lines]
        sources = Sources(
            [one for one in excerpts if one.source != EARLIER], [one for one in excerpts if one.source == EARLIER]
        )
        self.counts["claims"] += len(claims)
        self.dropped += [f"{name}: {json.dumps(one, ensure_ascii=False)}" for one in claims if not sources.check(one)]


def _with_refs(answer: str, refs: dict[str, str]) -> str:
    return json.dumps(json.loads(REF.sub(lambda ref: refs.get(ref[0], ref[0]), answer)), ensure_ascii=False)


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    calls = [f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls") or ()]
    return "\n".join([*texts, *calls])


class Bill:
    """The price of a series of requests, where the start that one shares with the last is cached."""

    def __init__(self) -> None:
        self.price = 0.0
        self._last: list[tuple[str, int]] = []

    def add(self, messages: list[Message]) -> None:
        sizes = dict(self._last)
        texts = [f"{message['role']}\n{text_of(message)}" for message in messages]
        sent = [(text, sizes.get(text) or count_tokens(text) + MESSAGE_FRAMING) for text in texts]
        cached = 0
        for (before, _), (text, tokens) in zip(self._last, sent, strict=False):
            if before != text:
                cached += count_tokens(os.path.commonprefix([before, text]))  # noqa: RUF071 (they are no paths)
                break
            cached += tokens
        self.price += sum(tokens for _, tokens in sent) - (1 - CACHED) * cached
        self._last = sent


def replay(
    run: Run, model: SavedAnswers | None, options: argparse.Namespace, see: Callable[[int, list[Message]], None]
) -> Counter[str]:
    """The prices of the agent's input, and how many of the events that left a context had their claims by then."""
    now, ours, whole, totals = run[0][0], Bill(), Bill(), Counter[str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        memstore.open(
            Path(folder, "store"), timezone="UTC", schedule=False, clock=lambda: now, summarizer=model
        ) as store,
    ):
        session, left = store.session("run"), 0
        for number, (logged, message) in enumerate(run):
            if message["role"] == "assistant" and number:
                context = session.context(options.budget)
                ours.add(context.messages)
                whole.add([earlier for _, earlier in run[:number]])
                totals["output"] += count_tokens(text_of(message))
                see(number, context.messages)
                left = _count_leaving(store, context, left, totals)
                if model:  # while the agent's own request is answered, so its claims come too late for this turn
                    with mock.patch("memstore.compactors.tiers.ahead_of_fold", model.ahead_of_fold):
                        store.compact()
            now = logged
            ref = session.log(message, ts=now)
            if model:
                model.numbered[ref] = f"e{number + 1}"
    return totals + Counter(agent=round(ours.price), whole=round(whole.price))


def _count_leaving(store: memstore.Store, context: memstore.Context, left: int, totals: Counter[str]) -> int:
    """Count the tokens that a new fold took out, and those that a model had summarised. Return the last of them."""
    cut = max((cover.last for cover in context.receipt.covered), default=0)
    if cut > left:
        with store._log.read() as reader:
            summarised = max((chunk.last_event for chunk in reader.current("run", "chunk")), default=0)
            for event in reader.scan("run", left, cut):
                totals["left"] += event.tokens
                totals["in time"] += event.tokens * (event.position <= summarised)
    return max(cut, left)


def write_moment(folder: Path, name: str, messages: list[Message], facts: list[Any]) -> None:
    shown = "\n\n".join(f"<{message['role']}>\n{text_of(message).strip()}" for message in messages)
    questions = [f"{number}. {fact['question']}" for number, fact in enumerate(facts, 1)]
    answers = [f"{question}\n   {fact['answer']}" for question, fact in zip(questions, facts, strict=True)]
    for part, lines in (("contexts", [shown, "\n=== QUESTIONS ===", *questions]), ("answers", answers)):
        (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / part / f"{name}.txt").write_text("\n".join(lines) + "\n", "utf-8")


def describe(totals: Counter[str]) -> str:
    whole, agent = (totals[name] + OUTPUT * totals["output"] for name in ("whole", "agent"))
    summaries = totals["model input"] + OUTPUT * totals["model output"]
    return (
        f"of the whole history's cost: the agent {agent / whole:.1%}, with summaries at its prices "
        f"{(agent + summaries) / whole:.1%}, at a tenth {(agent + summaries / 10) / whole:.1%}; "
        f"{totals['model calls']} calls, {totals['dropped']} of {totals['model claims']} claims dropped, "
        f"{totals['in time'] / max(1, totals['left']):.0%} summarised before it left"
    )


def measure(name: str, options: argparse.Namespace) -> Counter[str]:
    facts = json.loads((options.facts / f"{name}.json").read_text("utf-8")) if options.facts else []
    run = read_run(options.runs / f"{name}.jsonl")[: max((fact["at"] + 1 for fact in facts), default=None)]

    def see(number: int, messages: list[Message]) -> None:
        if options.write and (asked := [fact for fact in facts if fact["at"] == number]):
            write_moment(options.write, f"{name}-{number}", messages, asked)

    model = SavedAnswers(options.answers / name) if options.answers else None
    totals = replay(run, model, options, see)
    if model:
        totals.update({f"model {key}": count for key, count in model.counts.items()}, dropped=len(model.dropped))
        print(*(f"  {claim}\n" for claim in model.dropped if options.dropped), sep="", end="")
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", help="of runs")
    parser.add_argument("--runs", type=Path, required=True, help='a folder of JSON Lines of {"ts", "message"}')
    parser.add_argument("--facts", type=Path, help='a folder of JSON lists of {"at", "question", "answer"}')
    parser.add_argument("--answers", type=Path, help="the folder of requests and answers; without it, no model")
    parser.add_argument("--budget", type=int, default=8000)
    parser.add_argument("--write", type=Path, metavar="FOLDER")
    parser.add_argument("--dropped", action="store_true", help="print each claim that the checks drop")
    options, overall = parser.parse_args(), Counter[str]()
    for name in options.names:
        overall += (totals := measure(name, options))
        print(f"{name:18}", describe(totals), flush=True)
    print(f"{'all':18}", describe(overall))


if __name__ == "__main__":
    main()
