"""The definitions to send to a model, and running the calls that come back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from memstore.errors import InvalidInput, MemstoreError
from memstore.model.checks import check_choice
from memstore.model.choices import MessageFormat
from memstore.model.messages import DIALECTS, Json
from memstore.model.records import Note
from memstore.model.scopes import SCOPE_KINDS, Scope
from memstore.model.text import one_line, well_formed
from memstore.recording import notes
from memstore.recording.recorder import Recorder, Target
from memstore.services import Services
from memstore.tools.definitions import PREFIX, tools_for
from memstore.tools.reading import Answer, ReadingTools
from memstore.visibility import Visibility, group_of

AUTHOR = "agent"


class Tools:
    """Memory tools for one session's agent, from `Session.tools`. They see nothing outside their scope."""

    def __init__(self, services: Services, target: Target | None, format: str, scope: str) -> None:
        self._services, self._target = services, target
        self._format = check_choice(format, "the format", get_args(MessageFormat))
        self._scope = check_choice(scope, "the scope", SCOPE_KINDS)
        self._tools = {tool.name: tool for tool in tools_for(scope)}
        self._visible()

    @property
    def definitions(self) -> list[Any]:
        """The value for a request's `tools`."""
        return [tool.definition(self._format) for tool in self._tools.values()]

    def call(self, name: str, arguments: Json | str) -> str:
        """The text to send back as the result. A call that fails gives text that starts with "Error:"."""
        return self._answer(name, arguments).text

    def blocks(self, name: str, arguments: Json | str) -> list[Any]:
        """`call`, as the content blocks of a result. They include the images of an event that `memory_read` opens.

        Chat Completions takes no image in a result, so the openai format gives only the text.
        """
        text, images = self._answer(name, arguments)
        dialect = DIALECTS[self._format]
        return [dialect.text_part(text), *filter(None, map(dialect.image_in_result, images))]

    def _answer(self, name: str, arguments: Json | str) -> Answer:
        try:
            tool = self._tools.get(name.removeprefix(PREFIX)) if isinstance(name, str) else None
            if tool is None:
                known = ", ".join(PREFIX + one for one in self._tools)
                raise InvalidInput(f"there is no tool {name!r:.40}; use {known}")
            given, visible = tool.check(arguments), self._visible()
            recorder = replace(self._services.recorder, author=AUTHOR)
            reading = ReadingTools(self._services, visible)
            writing = WritingTools(recorder, self._target, visible, self._scope)
            answer = getattr(reading if hasattr(reading, tool.name) else writing, tool.name)(**given)
            return answer if isinstance(answer, Answer) else Answer(answer)
        except MemstoreError as error:
            return Answer(f"Error: {one_line(well_formed(str(error)), 500)}")

    async def acall(self, name: str, arguments: Json | str) -> str:
        """`call` for async code. It runs on a worker thread."""
        import asyncio  # slow to import, and an async caller has already done so

        return await asyncio.to_thread(self.call, name, arguments)

    def _visible(self) -> Visibility:
        """Read for each call, since a group gains sessions."""
        if self._target is None:  # with no session, notes apply to the store
            return Visibility()
        name = self._target.name
        with self._services.log.read() as reader:
            group = group_of(reader, name, self._target.group)
            if self._scope == "store":
                visible = Visibility()
            elif self._scope == "session":
                visible = Visibility(frozenset([name]), group, self._services.is_confined)
            elif group is None:
                raise InvalidInput(f"the session {name!r} has no group, so its tools cannot have that scope")
            else:
                visible = Visibility(frozenset([name, *reader.session_names(group)]), group, self._services.is_confined)
            return visible.for_session(reader, name).for_agent(reader, name)


@dataclass(frozen=True)
class WritingTools:
    """An agent records notes and proposals, and never touches a pin."""

    recorder: Recorder
    target: Target | None
    visible: Visibility
    scope: str

    def note(
        self,
        kind: str,
        text: str,
        reason: str | None = None,
        key: str | None = None,
        refs: Sequence[str] = (),
        shared: bool = False,
    ) -> str:
        with self.recorder.log.read() as reader:
            for ref in refs:
                self.visible.get(reader, ref)
        return f"Noted as {notes.record(self.recorder, self.target, 'note', kind, text, reason, key, refs, shared)}."

    def decide(
        self, text: str, reason: str, key: str | None = None, refs: Sequence[str] = (), shared: bool = False
    ) -> str:
        return self.note("decision", text, reason, key, refs, shared)

    def resolve(self, ref: str, outcome: str | None = None, reason: str | None = None) -> str:
        with self.recorder.log.read(self.visible.fork) as reader:
            record = self.visible.get(reader, ref)
            holder = reader.heir(record.session or "", record.position)
        applies_to = Scope(record.scope).kind if isinstance(record, Note) and record.type == "note" else "session"
        heir = holder if applies_to == "session" and record.session not in (None, holder) else None
        if SCOPE_KINDS.index(applies_to) > SCOPE_KINDS.index(self.scope):
            raise InvalidInput(f"{ref} is shared with other sessions, so it cannot be closed from this one")
        return f"Closed {ref}; the outcome is {notes.resolve(self.recorder, ref, outcome, reason, heir)}."

    def propose_pin(
        self,
        text: str,
        kind: str = "constraint",
        reason: str | None = None,
        key: str | None = None,
        shared: bool = False,
    ) -> str:
        ref = notes.record(self.recorder, self.target, "proposal", kind, text, reason, key, (), shared)
        return f"Proposed as {ref}. It has no effect until the operator accepts it."
