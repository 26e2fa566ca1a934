"""The list of commands."""

from collections.abc import Sequence

from memstore.cli import demo, events, integrations, maintenance, notes, proxying, querying, reading, serving
from memstore.cli.parsing import invoke, make_app

app = make_app(demo, events, reading, querying, notes, maintenance, serving, integrations, proxying)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    return invoke(app, arguments)
