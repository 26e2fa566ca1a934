"""Deciding which group a request is in, and keeping a confined token's names apart from everyone else's."""

import hashlib
from dataclasses import replace
from urllib.parse import quote

from memstore.errors import InvalidInput
from memstore.model.checks import check_name
from memstore.proxy.turn import Turn

_MOST_USER_CHARS = 100


def confined_to(turn: Turn, group: str) -> Turn:
    """Names are unique in a store, so each goes under the group's, where no other group can find or take it."""
    start = group.replace("%", "%25").replace("/", "%2F") + "/"  # or `acme` could name what is `acme/eu`'s

    def within(name: str) -> str:
        return check_name(start + name.removeprefix(start), "the session name, with its group,")

    host = turn.host
    if host and host.parent:
        host = replace(host, parent=within(host.parent))
    return replace(turn, session=turn.session and within(turn.session), group=turn.group or group, host=host)


def in_users_group(turn: Turn, field: str, tokens_group: str | None) -> Turn:
    """The turn in the group of the user that a field names. A header outranks it, and a host has only ids there."""
    user: object = turn.body
    for part in field.split("."):
        user = user.get(part) if isinstance(user, dict) else None
    if turn.group is not None or turn.host or user in (None, ""):
        return turn
    if type(user) not in (str, int):
        raise InvalidInput(f"the field {field} names the request's group, so it must be a string, not {user!r:.40}")
    name = quote(str(user), safe="@+:", errors="surrogatepass")
    if len(name) > _MOST_USER_CHARS:
        name = f"#{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    owner = tokens_group or f"key-{turn.credentials.digest.hex()[:16]}"
    return replace(turn, group=check_name(f"{owner}/user={name}", "the group name"))
