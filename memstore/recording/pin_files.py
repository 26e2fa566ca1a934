"""Keeping store-wide pins in step with a Markdown file. A pin's key holds the file's name and a hash of its text."""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from memstore.errors import InvalidInput, MemstoreError
from memstore.model.records import Note
from memstore.model.scopes import STORE_SCOPE
from memstore.recording.notes import close, new_pin, standing_pins
from memstore.recording.recorder import Recorder
from memstore.storage.text_files import read_text

_KEY = re.compile(r"file:(.*):[0-9a-f]{16}", re.DOTALL)
_FRONT_MATTER = re.compile(r"\A---\n\w+:.*?\n---\n", re.DOTALL)
_COMMENT = re.compile(r"^[ \t]*<!--.*?-->[ \t]*$", re.DOTALL | re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
_HARD_SPACE = re.compile(r"^( *(?:[-*+]|\d+[.)]|#+))\xa0", re.MULTILINE)  # as pasting from a page leaves
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*(?:\[[ xX]\] )?")


class Rule(NamedTuple):
    text: str
    heading: str | None  # "Deploy on Fridays" means another thing under "Never"

    def key(self, name: str) -> str:
        return f"file:{name}:{hashlib.blake2b(json.dumps(self).encode(), digest_size=8).hexdigest()}"


class Synced(NamedTuple):
    pinned: list[Note]
    unpinned: list[Note]
    kept: list[Note]


def read_rules(path: Path) -> list[Rule]:
    text = "".join(f"{line.rstrip()}\n" for line in read_text(path).splitlines())
    text = _HARD_SPACE.sub(r"\1 ", text)
    if _CONFLICT.search(text):
        raise InvalidInput(f"{path} holds a merge conflict; resolve it first")
    return list(dict.fromkeys(_rules(_COMMENT.sub("", _FRONT_MATTER.sub("", text)))))


def _rules(text: str) -> Iterator[Rule]:
    """Each list item and each paragraph. One that ends in a colon keeps what it leads to, as code keeps its lead."""
    from markdown_it import MarkdownIt

    lines, tokens = text.split("\n"), MarkdownIt("commonmark").parse(text)
    blocks: list[tuple[int, int, str | None, bool]] = []  # the lines, the heading, and whether it is a list item
    headings, taken = dict[str, str](), 0
    for number, token in enumerate(tokens):
        is_item = token.type == "list_item_open"
        if not token.map or token.level != is_item or token.type == "hr" or token.map[0] < taken:
            continue
        start, end = token.map
        if token.type == "heading_open":
            headings = {tag: words for tag, words in headings.items() if tag < token.tag}
            if number or token.tag != "h1" or sum(one.tag == "h1" for one in tokens) > 2:  # not the file's title
                headings[token.tag] = tokens[number + 1].content
            continue
        heading = " > ".join(headings.values()) or None
        follows = bool(blocks) and blocks[-1][1:3] == (taken, heading) and not "".join(lines[taken:start]).strip()
        is_led = follows and not blocks[-1][3] and "\n".join(lines[blocks[-1][0] : taken]).rstrip().endswith(":")
        if is_led or (follows and token.type in ("fence", "code_block")):
            blocks[-1], taken = (blocks[-1][0], end, *blocks[-1][2:]), end
        elif not token.type.endswith("_list_open"):
            blocks.append((start, taken := end, heading, is_item))
    for start, end, heading, is_item in blocks:
        first = _MARKER.sub("", lines[start], count=1) if is_item else lines[start]
        rest = textwrap.dedent("\n".join(lines[start + 1 : end]))
        if rule := f"{first}\n{rest}".strip():
            yield Rule(rule, heading)


def sync_pins(recorder: Recorder, name: str, rules: Iterable[Rule], kind: str) -> Synced:
    """Pin what the file has gained and unpin what it has lost, all or none."""
    wanted = {}
    for rule in rules:
        reason = rule.heading and f"listed under {rule.heading}"
        wanted[rule.key(name)] = new_pin(recorder, kind, rule.text, reason, rule.key(name))
    with recorder.log.write() as writer:
        before = [pin for pin in standing_pins(writer, [STORE_SCOPE]) if file_of(pin) == name]
        kept = [pin for pin in before if pin.key in wanted and pin.kind == kind]
        unpinned = [pin for pin in before if pin not in kept]
        for pin in unpinned:
            close(recorder, writer, pin, "unpinned")
        known = {pin.key for pin in kept}
        return Synced([writer.append_note(pin) for key, pin in wanted.items() if key not in known], unpinned, kept)


def file_of(pin: Note) -> str | None:
    return found[1] if (found := _KEY.fullmatch(pin.key or "")) else None


def files_out_of_step(pins: list[Note], project: Path) -> Iterator[str]:
    for name in sorted({name for pin in pins if (name := file_of(pin))}):
        try:
            keys = {rule.key(name) for rule in read_rules(project / name)}
        except MemstoreError:
            keys = set()
        if keys != {pin.key for pin in pins if file_of(pin) == name}:
            yield name
