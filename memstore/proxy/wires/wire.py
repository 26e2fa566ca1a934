"""What the proxy needs to know of a model API, outside its messages."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from memstore.llm.apis import Api
from memstore.model.messages import OPENAI, Call, Json
from memstore.model.streams import Collector

# The kinds of request.
TURN = "turn"  # fitted and logged
COUNT = "count"  # a token count, fitted but not logged
COMPACTION = "compaction"  # a host's own; the history is logged, but neither its instruction nor the reply
ASIDE = "aside"  # a question about the history, fitted but not logged

_RUN_BY_THE_PROVIDER = ("_tool_use", "search_call", "interpreter_call", "mcp_call", "compaction")


class Declined(Exception):
    """The proxy's own refusal, in the API's form, after which the client asks in a way that can be fitted."""

    def __init__(self, status: int, error: Json) -> None:
        self.status, self.error = status, error


class Splice:
    """Makes one stream for the client out of several answers, without the calls of the tools named `ours`."""

    def __init__(self, ours: Collection[str]) -> None:
        self.ours, self._answers = ours, 0
        self.earlier: list[Json] = []  # the responses before this one
        self._next_index = 0

    def begin_answer(self) -> None:
        self._answers += 1
        self._indexes: dict[object, int | None] = {}  # of this answer's parts as the client has them, or None for ours
        self.has_output = self._has_our_call = self._has_other_call = False

    @property
    def has_begun(self) -> bool:
        """Whether the client has had the start of an earlier answer."""
        return self._answers > 1

    @property
    def goes_on(self) -> bool:
        """Whether the answer only calls our tools, so that another follows."""
        return self._has_our_call and not self._has_other_call

    def shown(self, event: Json) -> Json | None:
        """The event as the client gets it: the same object if nothing changes, and None if it gets none."""
        raise NotImplementedError

    def _add_part(self, index: object, tool: object = None, is_call: bool = False) -> None:
        is_ours = is_call and tool in self.ours
        self._has_our_call |= is_ours
        self._has_other_call |= is_call and not is_ours
        self._indexes[index], self.has_output = None if is_ours else self._next_index, True
        self._next_index += not is_ours

    def _renumbered(self, part: Json, field: str) -> Json | None:
        index = self._indexes.get(part.get(field), part.get(field))
        if index == part.get(field) or not self.ours:
            return part
        return None if index is None else part | {field: index}


class Wire:
    """One API, at the path of one request. The defaults are those that most have."""

    provider: ClassVar[str]
    upstream: ClassVar[str]  # the provider's base URL
    variables: ClassVar[tuple[str, ...]]  # what its SDKs read for that, and then what LiteLLM and LangChain read
    key_fields: ClassVar[tuple[str, ...]]  # the headers that may hold a key, and after a "?" the query's fields
    format: ClassVar[str]
    routes: ClassVar[Mapping[str, str]]  # the kind of request, by the end of its path
    list_field: ClassVar[str]
    system_field: ClassVar[str | None] = None
    usage_field: ClassVar[str] = "usage"  # of a response, as is the next
    model_field: ClassVar[str] = "model"
    collector: ClassVar[type[Collector]]
    splice: ClassVar[type[Splice]]
    summary_api: ClassVar[Api]  # how `--model auto` asks

    def __init__(self, path: str = "") -> None:
        self.path = path

    @staticmethod
    def path_under(base: str, path: str) -> str:
        """A request's path, as it follows the path of the upstream's base URL."""
        return path

    def tidied(self, body: Json, messages: Sequence[Json]) -> tuple[Json, Sequence[Json]]:
        """A request in one form, where the API takes several. Raises `ValueError` if it is in none."""
        return body, messages

    def check_wanted(self, headers: Mapping[str, str], body: Json) -> None:
        """May raise `Declined`."""

    def model_of(self, body: Json) -> str:
        return str(body.get("model"))

    def streams(self, body: Json) -> bool:
        return bool(body.get("stream"))

    def path_unstreamed(self, path: str) -> str:
        """For an API that streams by its path."""
        return path

    def system_of(self, body: Json) -> str | list[Json] | None:
        return body.get(self.system_field) if self.system_field else None

    def written(self, body: Json, messages: Sequence[Json], system: str | list[Json] | None) -> Json:
        """The body with another history."""
        return (
            body | {self.list_field: messages} | ({self.system_field: system} if self.system_field and system else {})
        )

    def follows_a_cache(self, body: Json) -> bool:
        """Whether the provider holds the instructions and a start that the proxy has never seen."""
        return False

    def whole(self, answer: Any) -> Any:
        """The response in an answer that is JSON. `as_answer` is the reverse."""
        return answer

    def as_answer(self, response: Json) -> object:
        return response

    def error_event(self, status: int, error: Json) -> bytes:
        """What ends a stream so that the API's clients raise an error."""
        return b"event: error\ndata: %s\n\n" % json.dumps(error).encode()

    def reply_of(self, response: Json) -> list[Json]:
        """A whole response's messages, as a caller adds them to its history."""
        raise NotImplementedError

    def has_run_tools(self, response: Json) -> bool:
        """Whether the bill adds up several passes, and what the provider's own tools found."""
        parts = response.get("content") or response.get("output") or ()
        return any(str(part.get("type")).endswith(_RUN_BY_THE_PROVIDER) for part in parts if isinstance(part, dict))

    def joined(self, responses: Sequence[Json], ours: Collection[str]) -> Json:
        """The last response, with the output of all but for the calls of our tools."""
        raise NotImplementedError

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        """The messages that give the model the results of its calls."""
        raise NotImplementedError

    def held_ids(self, body: Json) -> list[object]:
        """The ids by which a request names a history that the provider holds, the newest first."""
        return []

    def given_ids(self, body: Json, response: Json) -> list[object]:
        """The ids by which a later request may name this exchange."""
        return []

    def leaves_the_choice(self, body: Json) -> bool:
        """Whether the model is free to call any of the tools, or none, in a single answer of any form."""
        return body.get("tool_choice") in (None, "auto") and not asks_for_json(body)

    def no_calls(self, body: Json) -> Json:
        """The fields that forbid the model to call a tool."""
        return {"tool_choice": "none"}

    def with_tools(self, tools: Sequence[Json], added: Sequence[Json]) -> list[Json]:
        return [*tools, *added]

    def tool_names(self, tools: Sequence[Json]) -> list[str]:
        return [str(tool.get("name")) for tool in tools]


class OpenAIWire(Wire):
    provider, upstream = OPENAI, "https://api.openai.com/v1"
    variables, key_fields = ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("authorization", "api-key")


def asks_for_json(body: Json) -> bool:
    """Whether the answer must be one document, which two that are joined would not be."""
    holders = (body.get("text"), body.get("output_config"))
    forms = [body.get("response_format"), body.get("output_format")]
    forms += (holder.get("format") for holder in holders if isinstance(holder, dict))
    return any(isinstance(form, dict) and form.get("type") != "text" for form in forms)
