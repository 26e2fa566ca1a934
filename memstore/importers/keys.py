"""The sessions and keys by which a hook and an import of the same transcript recognise each other's events.

Both know a tool call by its id. A prompt or a last reply has no id in a hook, so the hook numbers each
repeat of a text, and an import pairs each of its own events with one of those at most.
"""

import hashlib
import itertools

from memstore.recording.recorder import Target
from memstore.storage.reader import Reader
from memstore.storage.writer import Writer, fingerprint


def host_target(reader: Reader, session: str, root: str, group: str | None = None, usual: str | None = None) -> Target:
    """A host's session joins the `usual` group or starts one, and its sub-agents follow. One that exists stays put."""
    target = Target.checked(session, group)
    if group is not None:
        return target
    row = reader.session(session) or reader.session(Target.checked(root).name)
    return Target(session, row.group_name if row else usual or root)


def position_of(reader: Reader, session: str, key: str | None) -> int | None:
    return reader.key_position(fingerprint(session, key))


def tool_key(part: str, call_id: object, repeat: int = 0) -> str:
    """The key of a "call" or its "result". A transcript may use an id again."""
    return f"{part}:{call_id}" + (f":{repeat}" if repeat else "")


def hash_text(role: str, text: str) -> str:
    return f"{role}:{hashlib.blake2b(' '.join(text.split()).encode(errors='replace'), digest_size=16).hexdigest()}"


def next_key(reader: Reader, session: str, text_hash: str) -> str:
    """The key under which a hook logs one more event of this text."""
    keys = (f"{text_hash}:{repeat}" for repeat in itertools.count())
    return next(key for key in keys if position_of(reader, session, key) is None)


def adopt(writer: Writer, session: str, text_hash: str, key: str) -> None:
    """If a hook logged this event already, give that event the transcript's key too."""
    if position_of(writer, session, key) is None:
        for repeat in itertools.count():
            position = position_of(writer, session, f"{text_hash}:{repeat}")
            if position is None:
                return
            if writer.register_key(fingerprint(session, text_hash, repeat, "adopted"), position) is None:
                writer.register_key(fingerprint(session, key), position)
                return
