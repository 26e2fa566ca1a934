"""Printing. Logged text never acts on the terminal or in a spreadsheet."""

import csv
import functools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING

from memstore.model.public_fields import plain
from memstore.model.times import stamp, to_micros

if TYPE_CHECKING:  # rich is slow to load, and most commands draw nothing
    from rich.console import Console

_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_PASSWORD = re.compile(r"(?<=://)([^\s:/@]*:)(?!PASSWORD@)\S+(?=@)|(password=)\S+")
_CELL_CHARS = 2000
_PIPED_WIDTH = 200


def inert(text: str) -> str:
    """The text with control characters spelled out."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def say(text: object = "") -> None:
    print(inert(str(text)), flush=True)


def warn(text: str) -> None:
    text = _PASSWORD.sub(r"\1\2***", text)  # the parser repeats a URL that was given in the wrong place
    print(f"memstore: {inert(' '.join(text.splitlines()))}", file=sys.stderr)


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on standard error, if that is a terminal. It gives a function that takes the fields of rich's `update`."""
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        yield functools.partial(bar.update, bar.add_task(description, total=total))


def local_time(moment: datetime | None, zone: tzinfo) -> str | None:
    return stamp(to_micros(moment), zone) if moment else None


def say_json(value: object) -> None:
    print(json.dumps(plain(value), indent=2))


def say_either(value: object, text: object, as_json: bool) -> None:
    if as_json:
        say_json(value)
    else:
        say(text)


def say_ref(ref: str, as_json: bool) -> None:
    say(json.dumps({"ref": ref}) if as_json else ref)


def _cell(value: object) -> str:
    value = plain(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def say_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(Text(inert(name)), overflow="fold")
    for row in rows:
        cells = map(_cell, row)
        table.add_row(*(Text(inert(cell[:_CELL_CHARS]) + "…" * (len(cell) > _CELL_CHARS)) for cell in cells))
    screen = console()
    with screen.capture() as drawn:
        screen.print(table)
    print("\n".join(line.rstrip(" ") for line in drawn.get().split("\n")), end="")


def say_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def as_text(value: object) -> str:
        cell = _cell(value)
        return "'" * (isinstance(value, str) and bool(_FORMULA.match(cell))) + inert(cell)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    writer.writerows(map(as_text, row) for row in rows)
