"""Commands for pins, notes and the rest of the working state."""

from pathlib import Path
from typing import Annotated, cast

import typer

from memstore.cli.options import DEFAULT_STORE, AsJson, Group, Ref, SessionName, StorePath, open_to_write
from memstore.cli.output import say, say_ref
from memstore.model.choices import NoteKind
from memstore.storage.text_files import read_text

commands = typer.Typer()

Text = Annotated[str, typer.Argument(metavar="TEXT")]
Reason = Annotated[str | None, typer.Option(help="Why.")]
Key = Annotated[str | None, typer.Option(help="Replace the record that has this key.")]
Evidence = Annotated[list[str] | None, typer.Option("--ref", help="A ref to cite as evidence; repeatable.")]
Shared = Annotated[bool, typer.Option("--shared", help="Apply it to the session's whole group.")]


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
        say_ref(
            opened.session(session, group).note(cast("NoteKind", kind), text, reason, key, refs or (), shared), as_json
        )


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
