"""What requests hold. Only shapes are checked here: values get the library's own checks and messages."""

import itertools
import json
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from memstore.model.checks import MAX_BATCH
from memstore.model.choices import Format, Recall
from memstore.model.records import NOTE_KINDS, PIN_KINDS, Entry
from memstore.server import threads
from memstore.server.answers import Refusal, failure

QUICK_BYTES = 256 * 1024  # a larger body takes long enough to check that it would hold up the others
MOST_TOKENS = 10**8
_CAUSES_SHOWN = 5
_MOST_FIELDS = 50  # more than any body has
Time = Annotated[str | float | None, Field(description="ISO 8601, or epoch seconds or milliseconds.")]
Budget = Annotated[int, Field(ge=1, le=MOST_TOKENS, description="The most tokens in the context.", examples=[8000])]
PinKind = Annotated[str, Field(json_schema_extra={"enum": list(PIN_KINDS)})]
RetryKey = Annotated[
    str | None, Field(description="A key repeated in the session stores nothing, so retries are safe.")
]
Offset = Annotated[int, Query(ge=0, le=2**53)]
Limit = Annotated[int, Query(ge=1, le=1000)]


class Route(APIRoute):
    """A route that parses a large body off the event loop."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        shape = self.body_field.field_info.annotation

        class ParsingRequest(Request):
            async def json(self) -> Any:
                body = await self.body()
                return json.loads(body) if len(body) <= QUICK_BYTES else await _parse_large(body, shape)

        async def handle_parsed(request: Request) -> Response:
            return await handle(ParsingRequest(request.scope, request.receive))

        return handle_parsed


@threads.parsing
def _parse_large(body: bytes, shape: Any) -> Any:
    """The body as a checked model, which FastAPI passes straight on."""
    # The parser holds the interpreter except while it calls Python, so these hooks let other requests go on.
    # Faster parsers refuse the lone surrogate that a JavaScript client sends when it cuts an emoji.
    value = json.loads(body, object_hook=lambda fields: fields, parse_int=lambda digits: int(digits))
    try:
        return TypeAdapter(shape).validate_python(value)
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors(include_input=False)]
    raise Refusal("invalid_input", _causes(faults))


async def explain_invalid(request: Request, error: RequestValidationError) -> Response:
    return failure("invalid_input", _causes(error.errors()))


def _causes(faults: Sequence[Any]) -> str:
    return "; ".join(map(_cause, faults[:_CAUSES_SHOWN]))


def _cause(error: dict[str, Any]) -> str:
    place = error["loc"]
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']} at character {place[1]}"
    return f"{'.'.join(map(str, place[1:] or place)):.100}: {error['msg']}"


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_most_unknown_fields(cls, given: Any) -> Any:
        """The body is refused anyway, and a fault for each of a million fields would take gigabytes."""
        if not isinstance(given, dict) or len(given) <= _MOST_FIELDS:
            return given
        known = {name: given[name] for name in cls.model_fields if name in given}
        return dict(itertools.islice(given.items(), _MOST_FIELDS)) | known


class InSession(Body):
    session: str = Field(description="It is created by its first write.", examples=["invoices"])
    group: str | None = Field(None, description="The group that a new session joins.")


class NewEvent(Body):
    message: Any = Field(
        description="An OpenAI chat message, Responses item or Anthropic message, or a string.",
        json_schema_extra={"type": ["object", "string"]},
        examples=[{"role": "user", "content": "Move the invoices to PostgreSQL."}],
    )
    ts: Time = None
    key: RetryKey = None
    meta: dict[str, Any] | None = None
    is_error: bool | None = None

    def entry(self) -> Entry:
        return Entry(self.message, self.ts, self.key, self.meta, self.is_error)


class OneEvent(NewEvent, InSession):
    session_meta: dict[str, Any] | None = None


class Batch(InSession):
    # Checking a body holds up every other request, so it stops at the first fault.
    events: list[NewEvent] = Field(max_length=MAX_BATCH, fail_fast=True)
    session_meta: dict[str, Any] | None = None


class Usage(InSession):
    model: str
    usage: dict[str, Any] = Field(description="As the provider gave it.", examples=[{"input_tokens": 900}])
    key: RetryKey = None


class Score(InSession):
    name: str
    value: float


class Seam(InSession):
    label: str
    fold: bool = False


class Fork(Body):
    session: str = Field(examples=["invoices"])
    name: str = Field(description="The new session's name.", examples=["invoices-retry"])
    at: str | None = Field(None, description="The ref of the last record to inherit; all by default.")


class Retraction(Body):
    session: str
    refs: list[str] = Field(description="Events, or ranges such as e12-e40.", max_length=1000, fail_fast=True)


class Artifact(InSession):
    name: str
    content: str


class Statement(Body):
    text: str
    reason: str | None = None
    key: str | None = Field(None, description="A later record with the same key supersedes this one.")
    refs: list[str] = Field([], description="Its evidence.", max_length=1000, fail_fast=True)
    shared: bool = Field(False, description="Apply it to the session's whole group.")


class NewPin(Statement):
    session: str | None = Field(None, description="Without one, the pin applies to every session, or to a group.")
    group: str | None = Field(None, description="The group that a new session joins, or with `shared`, the pin's.")
    kind: PinKind = "constraint"


class NewProposal(Statement, InSession):
    kind: PinKind = "constraint"


class NewNote(Statement, InSession):
    kind: str = Field(json_schema_extra={"enum": list(NOTE_KINDS)})


class Resolution(Body):
    outcome: str | None = Field(None, description="The answer; for a hypothesis, confirmed or refuted.")
    reason: str | None = None
    fork: str | None = Field(None, description="A fork that inherited the note, to close it for that fork alone.")


class ContextRequest(InSession):
    budget: Budget
    query: str | None = None
    format: Format = "openai"
    as_of: int | str | None = Field(None, description="A position in the log, or a time as text.")
    max_message_tokens: int | None = Field(None, le=MOST_TOKENS)
    recall: Recall | None = Field(None, description="Where evidence comes from, for a query or the user's message.")


class InspectRequest(ContextRequest):
    """With only a session, the last context on record. Without a budget, the settings not given are the agent's."""

    budget: Budget | None = None  # type: ignore[assignment]
    format: Format | None = None  # type: ignore[assignment]
    as_of: int | str | None = Field(None, description="A position, a time, now, or a ref: a summary's means its end.")
    serving: int | None = Field(None, description="Which of the contexts on record at a position.")


class OverviewRequest(Body):
    budget: Budget
    query: str | None = None
    group: str | None = None
    since: Time = None
    until: Time = None
    format: Format = "text"
    all_groups: bool = Field(False, description="Mix the sessions of several groups.")


class Search(Body):
    query: str
    session: str | None = None
    group: str | None = None
    since: Time = None
    until: Time = None
    limit: int = Field(10, ge=1, le=1000)


class Find(Search):
    literal: bool = Field(False, description="Take words such as yesterday for words, and not for a time.")


class Candidates(Body):
    refs: list[str] = Field(max_length=1000, fail_fast=True)


class Sql(Body):
    query: str = Field(examples=["select role, count(*) from events group by role"])
    params: list[Any] | dict[str, Any] | None = None
    max_rows: int | None = Field(None, ge=1, description="The server's own limit still applies.")


class Forget(Body):
    refs: Annotated[list[str], Field(fail_fast=True)] | None = None
    session: str | None = None
    group: str | None = None
    before: Time = None
    dry_run: bool = False
