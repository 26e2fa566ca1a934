"""Commands for pins, notes and the rest of the working state."""

from pathlib import Path
from typing import Annotated, cast

import typer

from memstore.cli.options import DEFAULT_STORE, AsJson, Group, Ref, SessionName, StorePath, open_parts, open_to_write
from memstore.cli.output import say, say_json, say_ref
from memstore.errors import InvalidInput
from memstore.model.choices import NoteKind, PinKind
from memstore.model.public_fields import plain
from memstore.model.records import Note
from memstore.model.scopes import STORE_SCOPE, Scope
from memstore.model.text import one_line
from memstore.recording.notes import forks_holding
from memstore.recording.pin_files import read_rules, sync_pins
from memstore.storage.reader import END
from memstore.storage.text_files import read_text

commands = typer.Typer()
Text = Annotated[str, typer.Argument(metavar="TEXT")]
Reason = Annotated[str | None, typer.Option(help="Why.")]
Key = Annotated[str | None, typer.Option(help="Replace the record that has this key.")]
Evidence = Annotated[list[str] | None, typer.Option("--ref", help="A ref to cite as evidence; repeatable.")]
Shared = Annotated[bool, typer.Option("--shared", help="Apply it to the session's whole group.")]


@commands.command()
def pin(
    words: Annotated[list[str] | None, typer.Argument(metavar="[SESSION] TEXT")] = None,
    everywhere: Annotated[bool, typer.Option("--all", help="Apply it to every session, and name none.")] = False,
    file: Annotated[
        Path | None, typer.Option(help="Bring the pins for every session into step with this Markdown file.")
    ] = None,
    kind: Annotated[str, typer.Option(help="goal, constraint, preference or decision.")] = "constraint",
    reason: Reason = None,
    key: Key = None,
    shared: Shared = False,
    group: Group = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Keep a text verbatim in every context."""
    if file:
        if words or reason or key or shared or group:
            raise InvalidInput("a file's pins apply to every session; beside --file, give only --kind")
        return _pin_file(file, kind, as_json, store)
    words_needed = 1 if everywhere else 2
    if not words or len(words) != words_needed or (everywhere and (shared or group)):
        raise InvalidInput("give SESSION and TEXT, or --all and TEXT, or --file; put quotes around a text with spaces")
    with open_to_write(store) as opened:
        if everywhere:
            say_ref(opened.pin(words[0], cast("PinKind", kind), reason, key), as_json)
        else:
            say_ref(opened.session(words[0], group).pin(words[1], cast("PinKind", kind), reason, key, shared), as_json)


def _pin_file(file: Path, kind: str, as_json: bool, store: str) -> None:
    rules = read_rules(file)
    with open_parts(store, create=True) as services:
        synced = sync_pins(services.recorder, _name_of(file), rules, kind)
    if as_json:
        return say_json({what: [pin.ref for pin in pins] for what, pins in synced._asdict().items()})
    for what, pins in (("unpinned", synced.unpinned), ("pinned", synced.pinned)):
        for one in pins:
            say(f"{what} {one.ref}: {one.text}")
    say(f"{file}: {len(synced.pinned)} pinned, {len(synced.unpinned)} unpinned, {len(synced.kept)} unchanged")


def _name_of(file: Path) -> str:
    """From the top of its checkout, so that it is the same file in every worktree."""
    path = file.parent.resolve() / file.name
    tops = (folder for mark in (".git", DEFAULT_STORE) for folder in path.parents if (folder / mark).exists())
    return (path.relative_to(top) if (top := next(tops, None)) else path).as_posix()


@commands.command()
def pins(as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """List the pins that are in force, each whole."""
    with open_parts(store, read_only=True) as services, services.log.read() as reader:
        _, every = reader.note_history("pin", (), None, None, 0, END)
        with_forks = [(pin, forks_holding(reader, pin)) for pin in sorted(every, key=lambda pin: pin.position)]
    found = [(pin, forks) for pin, forks in with_forks if pin.active or forks]
    if as_json:
        return say_json([plain(pin) | {"forks": forks} for pin, forks in found])
    if not found:
        say("Nothing is pinned.")
    for one, forks in found:
        say(f"{one.ref} {one.kind}, for {_reach_of(one, forks)}: {one.text}")
        if one.reason:
            say(f"  Reason: {one.reason}")


def _reach_of(pin: Note, forks: list[str]) -> str:
    scope = Scope(pin.scope)
    reach = "all" if scope == STORE_SCOPE else f"{scope.kind} {one_line(scope.name, 80)}"
    if not forks:
        return reach
    heirs = f"fork{'s' * (len(forks) > 1)} {', '.join(one_line(name, 80) for name in forks)}"
    return f"{reach} and its {heirs}" if pin.active else f"the {heirs}, and no longer for {reach}"


@commands.command()
def unpin(ref: Ref, store: StorePath = DEFAULT_STORE) -> None:
    """Take a pin out of later contexts."""
    with open_to_write(store, create=False) as opened:
        opened.unpin(ref)
    say(f"unpinned {ref}")


@commands.command()
def decide(
    session: SessionName,
    text: Text,
    reason: Annotated[str, typer.Option(help="Why.")],
    key: Key = None,
    refs: Evidence = None,
    shared: Shared = False,
    group: Group = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Pin a decision with its reason."""
    with open_to_write(store) as opened:
        say_ref(opened.session(session, group).decide(text, reason, key, refs or (), shared), as_json)


@commands.command()
def accept(ref: Ref, as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """Turn a proposal into a pin."""
    with open_to_write(store, create=False) as opened:
        say_ref(opened.accept(ref), as_json)


@commands.command()
def reject(ref: Ref, store: StorePath = DEFAULT_STORE) -> None:
    """Turn a proposal down."""
    with open_to_write(store, create=False) as opened:
        opened.reject(ref)
    say(f"rejected {ref}")


@commands.command()
def note(
    session: SessionName,
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help="decision, dead_end, finding, hypothesis, question or next_step.")
    ],
    text: Text,
    reason: Reason = None,
    key: Key = None,
    refs: Evidence = None,
    shared: Shared = False,
    group: Group = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Record a note, which contexts keep verbatim while it fits."""
    with open_to_write(store) as opened:
        ref = opened.session(session, group).note(cast("NoteKind", kind), text, reason, key, refs or (), shared)
    say_ref(ref, as_json)


@commands.command()
def resolve(
    ref: Ref,
    outcome: Annotated[str | None, typer.Option(help="The answer; for a hypothesis, confirmed or refuted.")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Close a note."""
    with open_to_write(store, create=False) as opened:
        say_ref(opened.resolve(ref, outcome, reason), as_json)


@commands.command()
def attach(
    session: SessionName,
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A UTF-8 text file.")],
    name: Annotated[str | None, typer.Option(help="The artifact's name; the file's by default.")] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Store a file as an exact artifact, which contexts list by name."""
    content = read_text(path)
    with open_to_write(store) as opened:
        say_ref(opened.session(session).attach(name or path.name, content), as_json)


@commands.command()
def seam(
    session: SessionName,
    label: Annotated[str, typer.Argument(metavar="LABEL", help="The phase that begins.")],
    fold: Annotated[bool, typer.Option("--fold", help="Make the next context fold here.")] = False,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Mark a task boundary."""
    with open_to_write(store) as opened:
        say_ref(opened.session(session).seam(label, fold), as_json)


@commands.command(context_settings={"ignore_unknown_options": True})  # so that -1 is a value
def score(
    session: SessionName,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    value: Annotated[float, typer.Argument(metavar="VALUE")],
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Record a task outcome."""
    with open_to_write(store) as opened:
        opened.session(session).score(name, value)
    say(f"recorded {name} = {value:g}")
