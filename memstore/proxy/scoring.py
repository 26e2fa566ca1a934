"""A session's score, sent to the proxy by a client that has no memstore library."""

import json

from memstore.errors import InvalidInput
from memstore.model.checks import check_name
from memstore.recording.measures import score
from memstore.recording.recorder import Target
from memstore.server.answers import Refusal
from memstore.services import Services
from memstore.storage.queries.sessions import SessionRow

SCORES_PATH = b"/v1/scores"  # as on the server


def take_score(services: Services, content: bytes, usual_session: str | None, tokens_group: str | None) -> None:
    """Raises `Refusal`. To a token with a group, the sessions of other groups do not exist."""
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict) or body.keys() - {"session"} != {"name", "value"}:
        raise Refusal("invalid_input", 'send JSON such as {"session": "run-1", "name": "passed", "value": 1}')
    try:
        name = check_name(body.get("session", usual_session), "the session, in the body or X-Memstore-Session,")
        with services.log.read() as reader:
            names = [name] if tokens_group is None else [f"{tokens_group}/{name}", name]  # as a request's is filed
            row = next((row for row in map(reader.session, names) if row and _may_score(tokens_group, row)), None)
        if row is None:
            raise Refusal("not_found", f"there is no session {name!r}; each answer's X-Memstore-Session names its own")
        score(services.recorder, Target(row.name, row.group_name), body["name"], body["value"])
    except InvalidInput as error:
        raise Refusal("invalid_input", str(error)) from None


def _may_score(tokens_group: str | None, row: SessionRow) -> bool:
    """A token's group takes in those that --group-from makes of its users."""
    return tokens_group in (None, row.group_name) or (row.group_name or "").startswith(f"{tokens_group}/user=")
