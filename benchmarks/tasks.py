"""Task success: whether a model that knows only its context finishes a job, and at what cost.

`run` has a model behind an OpenAI-compatible endpoint do the jobs in jobs/ with each kind of memory. Its key, if it
needs one, is read from OPENAI_API_KEY.

A model that has a shell and no endpoint can work in shifts instead. Make an episode with `new`. A fresh model runs
`look` once, and then `call` until it is told to stop; then another takes over. Tell each that a <user> block after a
result is the job's own user speaking. A shift ends when the context is next rewritten after it has grown by two thirds
of the budget. That is milder than `run`, where the model forgets at every rewrite.

A repeat is a call that was made before, and that worked then or gives the same result now. Input tokens are those of
the messages, counted here, and are compared with the episode of the same job and seed that had the whole history.
"""

import argparse
import itertools
import json
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import mean

import msgspec
import portalocker
from jobs import JOBS
from jobs.job import Refused
from retention import size, with_halving
from workload import START, Message, print_table, text_of

import memstore

MEMORIES = ("whole", "memstore", "halving")
_NUDGE = "Please carry on, and call finish when you are done."
_STOP = "STOP. Make no more calls."


class Record(msgspec.Struct):
    """What is saved of an episode. The job's state and its results follow from the seed and the replies."""

    job: str
    seed: int
    memory: str
    budget: int
    replies: list[Message] = []
    input_tokens: int = 0
    shifts: int = 0
    shift_start: int | None = None  # the length of the history when the shift began, or None between shifts


class Episode:
    """One attempt at a job. `session` is where its messages go if its memory is memstore."""

    def __init__(self, record: Record, session: memstore.Session | None = None) -> None:
        self.record, self._session = record, session
        self.job = JOBS[record.job](record.seed)
        self.history: list[Message] = [{"role": "user", "content": self.job.request}]
        self.calls = self.repeats = 0
        self._results: dict[str, set[str]] = defaultdict(set)
        self._worked: set[str] = set()
        for reply in record.replies:
            self.history += [reply, *self._answers_to(reply)]

    @property
    def is_over(self) -> bool:
        return self.job.is_finished or len(self.record.replies) >= self.job.most_steps

    def context(self) -> list[Message]:
        if self._session:
            return self._session.context(self.record.budget).messages
        if self.record.memory == "whole":
            return list(self.history)
        run = [(START, message) for message in [*self.history, {"role": "assistant"}]]
        return deque(with_halving(run, self.record.budget), maxlen=1).pop()

    def step(self, context: list[Message], reply: Message) -> list[Message]:
        """Carry out the model's reply to a context, and return the messages that answer it."""
        answers = self._answers_to(reply)
        self.history += [reply, *answers]
        self.record.replies.append(reply)
        self.record.input_tokens += sum(map(size, context))
        if self._session:
            self._session.log_many([reply, *answers])
        return answers

    def _answers_to(self, reply: Message) -> list[Message]:
        results: list[Message] = [
            {"role": "tool", "tool_call_id": call["id"], "content": self._result_of(**call["function"])}
            for call in reply.get("tool_calls", ())
        ]
        words = self.job.interruption() if results else _NUDGE
        return [*results, {"role": "user", "content": words}] if words else results

    def _result_of(self, name: str, arguments: str) -> str:
        with suppress(ValueError):  # the job says what is wrong with them
            arguments = json.dumps(json.loads(arguments or "{}"), sort_keys=True)
        call = f"{name} {arguments}"
        has_worked = call in self._worked
        try:
            result = self.job.call(name, arguments)
            self._worked.add(call)
        except Refused as refusal:
            result = str(refusal)
        self.calls += 1
        self.repeats += has_worked or result in self._results[call]
        self._results[call].add(result)
        return result


def create(folder: Path, record: Record) -> None:
    if folder.exists():
        raise SystemExit(f"{folder} exists already")
    folder.mkdir(parents=True)
    with session_in(folder, record) as session:
        if session:
            session.log_many(Episode(record).history)
    save(folder, record)


def save(folder: Path, record: Record) -> None:
    (folder / "episode.json").write_bytes(msgspec.json.encode(record))


def load(folder: Path) -> Record:
    return msgspec.json.decode((folder / "episode.json").read_bytes(), type=Record)


@contextmanager
def session_in(folder: Path, record: Record) -> Iterator[memstore.Session | None]:
    if record.memory != "memstore":
        yield None
        return
    with memstore.open(folder / "store", "UTC", schedule=False, sync=False) as store:
        yield store.session(record.job)


@contextmanager
def resumed(folder: Path) -> Iterator[Episode]:
    """The folder's episode, for one process at a time, and saved on the way out."""
    with ExitStack() as stack:
        stack.enter_context(portalocker.Lock(folder / "lock", timeout=120))
        record = load(folder)
        stack.callback(save, folder, record)
        yield Episode(record, stack.enter_context(session_in(folder, record)))


def work(episode: Episode, model: str, base_url: str) -> None:
    """Have the endpoint's model do the job."""
    import openai

    with openai.OpenAI(base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none") as client:
        while not episode.is_over:
            context = episode.context()
            request: Message = {"model": model, "messages": context, "tools": episode.job.definitions()}
            try:
                answer = client.chat.completions.create(**request).choices[0].message
            except openai.APIError as error:
                raise SystemExit(f"{base_url} failed at step {len(episode.record.replies) + 1}: {error}") from None
            made = (call for call in answer.tool_calls or () if call.type != "custom")
            calls = [tool_call(call.id, call.function.name, call.function.arguments) for call in made]
            episode.step(context, reply_of(answer.content, calls))


def tool_call(id: str, name: str, arguments: str) -> Message:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def reply_of(words: str | None, calls: list[Message]) -> Message:
    return {"role": "assistant", "content": words or ""} | ({"tool_calls": calls} if calls else {})


def look(episode: Episode, folder: Path) -> str:
    """Begin a shift, unless one is under way. What it was first shown stays in the folder, to explain a miss."""
    if episode.is_over:
        return _STOP
    tools = "\n".join(json.dumps(tool["function"]) for tool in episode.job.definitions())
    messages = "\n\n".join(f"<{message['role']}>\n{text_of(message).strip()}" for message in episode.context())
    shown, record = f"Tools:\n{tools}\n\nConversation:\n\n{messages}", episode.record
    if record.shift_start is None:
        record.shifts, record.shift_start = record.shifts + 1, len(episode.history)
        (folder / f"shift-{record.shifts}.txt").write_text(shown, encoding="utf-8")
    return shown


def call_in_shift(episode: Episode, tool: str, arguments: str, words: str | None) -> str:
    record = episode.record
    if episode.is_over or record.shift_start is None:
        return f"{_STOP} This one was not made."
    before = episode.context()
    result, *said = episode.step(before, reply_of(words, [tool_call(f"call_{episode.calls}", tool, arguments)]))
    is_rewritten = episode.context()[: len(before)] != before
    has_worked_enough = sum(map(size, episode.history[record.shift_start :])) >= record.budget * 2 / 3
    if episode.is_over or (is_rewritten and has_worked_enough):
        record.shift_start = None
        return f"{_STOP} This one was made."
    return "\n\n<user>\n".join(message["content"] for message in [result, *said])


def print_scores(records: list[Record]) -> None:
    whole = {(one.job, one.seed): one.input_tokens for one in records if one.memory == "whole"}
    rows = []
    for record in records:
        episode, baseline = Episode(record), whole.get((record.job, record.seed))
        marks = episode.job.marks()
        ending = "" if episode.job.is_finished else ", unfinished" if episode.is_over else " so far"
        rows.append(
            [
                *map(str, (record.job, record.seed, record.memory)),
                f"{mean(marks.values()):.0%}{ending}",
                ", ".join(f"{part} {share:.0%}" for part, share in marks.items()),
                *map(str, (episode.calls, episode.repeats, record.shifts or "")),
                f"{record.input_tokens:,}",
                f"{record.input_tokens / baseline:.0%}" if baseline else "",
            ]
        )
    print_table(
        ["Job", "Seed", "Memory", "Score", "Parts", "Calls", "Repeats", "Shifts", "Input tokens", "Of whole"], rows
    )


def run_all(options: argparse.Namespace) -> None:
    """The episodes that were finished are printed even if the endpoint then fails."""
    records = []
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for job, seed, memory in itertools.product(options.jobs, options.seeds, options.memories):
                folder = (options.keep or Path(scratch)) / f"{job}-{seed}-{memory}"
                create(folder, Record(job, seed, memory, options.budget))
                with resumed(folder) as episode:
                    work(episode, options.model, options.base_url)
                records.append(episode.record)
        finally:
            print_scores(records)


def episode_folder(text: str) -> Path:
    if not Path(text, "episode.json").is_file():
        raise argparse.ArgumentTypeError(f"there is no episode in {text}")
    return Path(text)


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    verbs = made.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", help="have an endpoint's model do the jobs")
    run.add_argument("--model", required=True)
    run.add_argument("--base-url", required=True)
    run.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    run.add_argument("--memories", nargs="+", choices=MEMORIES, default=MEMORIES)
    run.add_argument("--seeds", nargs="+", type=int, default=[1])
    run.add_argument("--keep", type=Path, metavar="FOLDER", help="where to keep the episodes and their stores")
    new = verbs.add_parser("new", help="make an episode to be worked in shifts")
    new.add_argument("folder", type=Path)
    new.add_argument("job", choices=JOBS)
    new.add_argument("--memory", choices=MEMORIES, default="memstore")
    new.add_argument("--seed", type=int, default=1)
    for verb in (run, new):
        verb.add_argument("--budget", type=int, default=8000)
    verbs.add_parser("look", help="print the tools and the context").add_argument("folder", type=episode_folder)
    call = verbs.add_parser("call", help="make one call, and print its result")
    call.add_argument("folder", type=episode_folder)
    call.add_argument("tool")
    call.add_argument("arguments", nargs="?", default="{}", help="in JSON")
    call.add_argument("--say", help="words for the user")
    verbs.add_parser("score", help="print how episodes went").add_argument("folders", nargs="+", type=episode_folder)
    return made


def main(arguments: list[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    match options.verb:
        case "run":
            run_all(options)
        case "new":
            create(options.folder, Record(options.job, options.seed, options.memory, options.budget))
        case "look":
            with resumed(options.folder) as episode:
                print(look(episode, options.folder))
        case "call":
            with resumed(options.folder) as episode:
                print(call_in_shift(episode, options.tool, options.arguments, options.say))
        case "score":
            print_scores([load(folder) for folder in options.folders])


if __name__ == "__main__":
    main()
