"""The sessions and keys by which a hook, an import and the proxy recognise each other's events.

A hook and an import both know a tool call by its id. A prompt or a last reply has no id in a hook, so the hook numbers
each repeat of a text, and an import pairs each of its own events with one of those at most.
"""

import hashlib
import itertools
import json

from memstore.model.messages import Json
from memstore.model.refs import EventRange
from memstore.model.retractions import RETRACTION
from memstore.recording.recorder import Recorder, Target, meta_json
from memstore.recording.retractions import append_change
from memstore.storage.queries.base import END
from memstore.storage.reader import Reader
from memstore.storage.writer import Writer, fingerprint

# In the session's meta: that the proxy has it, or the time and the position at which it last did.
_PROXIED, _LEFT = "proxied", "left_proxy"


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


def match_hooks_event(writer: Writer, session: str, text_hash: str, key: str) -> None:
    """If a hook logged this event already, give that event the transcript's key too."""
    if position_of(writer, session, key) is None:
        for repeat in itertools.count():
            position = position_of(writer, session, f"{text_hash}:{repeat}")
            if position is None:
                return
            if writer.register_key(fingerprint(session, text_hash, repeat, "adopted"), position) is None:
                writer.register_key(fingerprint(session, key), position)
                return


# The proxy and the hooks may both see a host's session. While the proxy has it, only the proxy logs it.


def is_proxied(reader: Reader, session: str) -> bool:
    return bool(_meta(reader, session).get(_PROXIED))


def proxied_until(reader: Reader, session: str) -> int:
    """The time up to which the proxy has logged the session."""
    meta = _meta(reader, session)
    return END if meta.get(_PROXIED) else int(meta.get(_LEFT, {}).get("micros", -END))


def hand_to_proxy(recorder: Recorder, target: Target) -> None:
    """What hooks have logged is retracted, since the proxy is sent the whole history."""
    with recorder.write(target) as (writer, _):
        if is_proxied(writer, target.name):
            return
        after = _meta(writer, target.name).get(_LEFT, {}).get("position", 0)
        if (first := writer.events(target.name, after, END, 1)) and (row := writer.session(target.name)):
            append_change(recorder, writer, target.name, EventRange(first[0].position, row.last_event), RETRACTION)
        describe(recorder, writer, target.name, {_PROXIED: True})


def take_from_proxy(recorder: Recorder, session: str) -> None:
    """From now on hooks and imports log the session, until the proxy sees it again."""
    with recorder.log.write(session) as writer:
        if is_proxied(writer, session) and (row := writer.session(session)):
            left = {"micros": recorder.log.now(), "position": row.last_event}
            describe(recorder, writer, session, {_PROXIED: False, _LEFT: left})


def describe(recorder: Recorder, writer: Writer, session: str, meta: Json) -> None:
    """Add fields to a session's meta."""
    if meta and writer.session(session):
        writer.open_session(session, None, recorder.masked(meta_json(_meta(writer, session) | meta), is_json=True))


def _meta(reader: Reader, session: str) -> Json:
    row = reader.session(session)
    return json.loads(row.meta) if row and row.meta else {}
