"""What a token may do and see. To a confined token, what belongs to another group does not exist."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Depends
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer

from memstore.errors import NotFound
from memstore.model.public_fields import rows_of
from memstore.model.records import Record
from memstore.recording.recorder import Recorder, Target
from memstore.server.gate import check_group, check_rights
from memstore.server.limits import SQL_MEMORY_MB, Limits
from memstore.server.tokens import AGENT, OPERATOR, READER, Token
from memstore.services import Services
from memstore.storage.log import Log
from memstore.storage.reader import Reader, SessionRow
from memstore.store import Store
from memstore.visibility import Visibility


@dataclass(frozen=True)
class Caller:
    token: Token
    services: Services
    limits: Limits

    @property
    def store(self) -> Store:
        return Store(self.services)

    @property
    def log(self) -> Log:
        return self.services.log

    @property
    def recorder(self) -> Recorder:
        return replace(self.services.recorder, author=f"token:{self.token.name}")

    def rows(self, query: str, *params: object) -> list[tuple[Any, ...]]:
        """Run one of the server's own queries, within the limits. It sees the whole store, whoever asks."""
        return rows_of(self.services.sql.query(query, list(params), self.limits.sql_seconds, SQL_MEMORY_MB))

    def group(self, asked: str | None) -> str | None:
        """The group that a request is about, or None for any."""
        check_group(self.token, asked)
        return self.token.group or asked

    def target(self, name: str, group: str | None = None, meta: dict[str, Any] | None = None) -> Target:
        """A session that the caller may use, which need not exist yet."""
        target = Target.checked(name, self.group(group), meta)
        if self.token.group is not None:
            with self.log.read() as reader:
                row = reader.session(name)
            # Names are unique in a store. Were any name allowed, a refusal would show which ones others use.
            its_group = row.group_name if row else name.rpartition("/")[0]
            if its_group != self.token.group:
                hint = f"a new one must be named {self.token.group}/NAME, with no slash in NAME"
                raise NotFound(f"there is no session {name!r} in this token's group; {hint}")
        return target

    def session(self, reader: Reader, name: str) -> SessionRow:
        """A session that exists and that the caller may see."""
        row = reader.session(Target.checked(name).name)
        if row is None or self.token.group not in (None, row.group_name):
            raise NotFound(f"there is no session {name!r}")
        return row

    def check_session(self, name: str) -> SessionRow:
        """As `session`, in a read of its own."""
        with self.log.read() as reader:
            return self.session(reader, name)

    def visible(self, reader: Reader) -> Visibility:
        return Visibility.of(reader, None, self.token.group, confined=True)

    def record(self, reader: Reader, ref: str) -> Record:
        return self.visible(reader).get(reader, ref)

    def check_refs(self, *refs: str) -> None:
        if refs:
            with self.log.read() as reader:
                visible = self.visible(reader)
                for ref in refs:
                    visible.get(reader, ref)


def caller_of(request: HTTPConnection, role: str, whole_store: bool = False) -> Caller:
    """Raises a `Refusal` unless the token that the gate found has these rights."""
    token: Token = request.state.token
    check_rights(token, role, whole_store)
    services: Services = request.app.state.services
    return Caller(token, services if token.group is None else services.confined, request.app.state.limits)


class _Needs(HTTPBearer):
    """Gives a route its caller. The base class puts the scheme in the OpenAPI document."""

    def __init__(self, role: str, whole_store: bool = False) -> None:
        super().__init__(scheme_name="token")
        self._role, self._whole_store = role, whole_store

    async def __call__(self, request: HTTPConnection) -> Any:
        return caller_of(request, self._role, self._whole_store)


AnyCaller = Annotated[Caller, Depends(_Needs(READER))]
Unconfined = Annotated[Caller, Depends(_Needs(READER, whole_store=True))]
Agent = Annotated[Caller, Depends(_Needs(AGENT))]
Operator = Annotated[Caller, Depends(_Needs(OPERATOR))]
