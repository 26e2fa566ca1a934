"""What survives 1, 10 and 100 folds, beside a summary that is rewritten from itself at each fold.

Twelve made-up facts are planted at the start: four pins, four notes, and four things that the user only
said. Real work then buries them, in one session or with a new session of the same group every five folds.
The rolling summary sees all twelve as messages, and gets the share of the budget that memory has in memstore.
By default its writer is a stand-in that keeps the sentences with the most central words. Give --model
and --base-url to use a model instead.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta

from workload import Clock, Message, load_messages, parser, print_table, scratch_store, text_of, tokenise

FACTS = {
    "pins": [
        "Invoices above 900 GBP need the controller's approval.",
        "The archive bucket is read-only.",
        "Ship nothing during the audit week.",
        "Support Python 3.10 until June.",
    ],
    "notes": [
        "Sharding by customer made the report slower.",
        "The header is 24 bytes, with the checksum at offset 20.",
        "Retrying the webhook sends duplicates.",
        "The staging clock runs four minutes fast.",
    ],
    "said": [
        "Never rename the public settings.",
        "Keep each commit under 300 lines.",
        "The design team owns the icons folder.",
        "Commit messages bitte auf Englisch.",
    ],
}
_BUDGET, _SUMMARY = 8000, 4000
_FOLDS = (1, 10, 100)
_FOLDS_A_SESSION = 5

Writer = Callable[[str], str]


def with_memstore(work: Iterator[Message], several: bool) -> Iterator[str]:
    """The context after each fold."""
    clock = Clock()
    with scratch_store(clock) as store:
        session = store.session("0", group="team")
        session.log({"role": "user", "content": "Work through the backlog."})
        for pin, note, said in zip(*FACTS.values(), strict=True):
            session.pin(pin, shared=True)
            session.note("finding", note, shared=True)
            session.log({"role": "user", "content": said})
        for folds in itertools.count(1):
            last = session.context(_BUDGET).receipt.fold
            while (context := session.context(_BUDGET)).receipt.fold == last:
                clock.now += timedelta(minutes=1)
                session.log_many(itertools.islice(work, 2))
            yield context.text if session.name == "0" else store.context(_BUDGET, group="team").text
            if several and folds % _FOLDS_A_SESSION == 0:
                session = store.session(str(folds), group="team")


def with_rolling_summary(work: Iterator[Message], write: Writer) -> Iterator[str]:
    summary = "\n".join(itertools.chain(*FACTS.values()))
    while True:
        window, room = [summary], _BUDGET - tokenise(summary)
        while room > 0:
            window.append(text_of(next(work))[: _BUDGET * 2])
            room -= tokenise(window[-1])
        yield (summary := write("\n".join(window)))


def central_sentences(text: str, room: int = _SUMMARY) -> str:
    sentences = {line: set(re.findall(r"\w{4,}", line.lower())) for line in re.split(r"\n+|(?<=\.) ", text)}
    counts = Counter(word for words in sentences.values() for word in words)
    scores = {
        line: sum(math.log1p(counts[word]) for word in words) / (3 + len(words)) for line, words in sentences.items()
    }
    kept = set()
    for line in sorted(sentences, key=scores.__getitem__, reverse=True):
        if (cost := tokenise(line) + 1) <= room:
            room -= cost
            kept.add(line)
    return "\n".join(line for line in sentences if line in kept)


def model_writer(model: str, base_url: str) -> Writer:
    from openai import OpenAI

    def write(text: str) -> str:
        prompt = f"Summarise this agent's history so that it can go on. Quote rules and findings exactly.\n\n{text}"
        reply = client.chat.completions.create(
            model=model, messages=[{"role": "user", "content": prompt}], max_completion_tokens=_SUMMARY
        )
        return reply.choices[0].message.content or ""

    client = OpenAI(base_url=base_url)
    return write


def survivors(contexts: Iterator[str]) -> list[str]:
    texts = [text for folds, text in zip(range(1, _FOLDS[-1] + 1), contexts, strict=False) if folds in _FOLDS]
    return [" / ".join(str(sum(fact in text for fact in facts)) for facts in FACTS.values()) for text in texts]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model")
    arguments.add_argument("--base-url")
    options = arguments.parse_args()
    if bool(options.model) != bool(options.base_url):
        arguments.error("give --model and --base-url together")
    messages = load_messages(options.runs)
    writer = model_writer(options.model, options.base_url) if options.model else central_sentences
    methods = {
        "memstore, one session": with_memstore(itertools.cycle(messages), several=False),
        "memstore, a new session every five folds": with_memstore(itertools.cycle(messages), several=True),
        f"rolling summary ({options.model or 'stand-in'})": with_rolling_summary(itertools.cycle(messages), writer),
    }
    header = ["Pins / notes / said, of 4 each", *(f"After {folds}" for folds in _FOLDS)]
    print_table(header, [[name, *survivors(contexts)] for name, contexts in methods.items()])


if __name__ == "__main__":
    main()
