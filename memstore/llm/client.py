"""One call for a JSON answer, to any server that speaks OpenAI's API, within the store's daily cap."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from memstore.compactors.summarizer import CapReached, Host, Unreachable
from memstore.errors import InvalidInput, Unavailable
from memstore.model.checks import check_choice, check_count, check_name
from memstore.model.messages import Json
from memstore.model.records import EXTRACTIVE
from memstore.model.text import one_line, well_formed
from memstore.model.times import day_start
from memstore.model.tokens import count_tokens
from memstore.model.usage import read_usage
from memstore.storage.log import SPENDING, Log
from memstore.storage.queries.measures import Spend
from memstore.storage.reader import Reader

_FRAMING = 24
_LEAST_INPUT = 1000
# The model may have run, and be billed. These are names, since the client may be on httpx or on httpx2.
_AFTER_SENDING = ("ReadTimeout", "ReadError", "RemoteProtocolError", "DecodingError")
_TOO_LONG = re.compile(r"context.{0,12}(?:length|size|window)|too (?:long|large)|too many tokens", re.IGNORECASE)
_NEWER_OPTIONS = {
    "max_completion_tokens": re.compile("max_completion_tokens"),
    "json_schema": re.compile("json_schema|response_format"),
}
_WRAPPING = re.compile(r"\A\s*(?:<think>.*?</think>\s*)?(?:```(?:json)?)?|```\s*\Z", re.DOTALL)


class BadAnswer(Unavailable):
    """The call failed, or its answer is of no use. The message never quotes the answer, which `forget` would miss."""


class TooLong(BadAnswer):
    """The server's window is smaller than the input."""


@dataclass(frozen=True)
class Prompt:
    purpose: str
    instructions: str
    schema: Json

    @property
    def tokens(self) -> int:
        return count_tokens(self.instructions) + count_tokens(json.dumps(self.schema)) + _FRAMING


def object_schema(**properties: Json) -> Json:
    """Strict mode wants every field required, and no others allowed."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


@dataclass(frozen=True)
class Limits:
    daily_tokens: int = 1_000_000
    window: int = 32_000
    max_output_tokens: int = 4000

    def __post_init__(self) -> None:
        check_count(self.daily_tokens, "daily_tokens", least=0)
        check_count(self.max_output_tokens, "max_output_tokens")
        check_count(self.window, "the window, which includes max_output_tokens,", self.max_output_tokens + _LEAST_INPUT)


@dataclass(frozen=True)
class Reservation:
    day: int
    tokens: int


@dataclass(frozen=True)
class Meter:
    """Tokens are set aside in the store before each call, so the cap holds across processes and crashes."""

    log: Log
    session: str
    cap: int

    def require(self, tokens: int) -> None:
        """Raise `CapReached` unless today has room for `tokens` more."""
        with self.log.read() as reader:
            self._require(reader, tokens)

    def reserve(self, tokens: int) -> Reservation:
        with self.log.write(SPENDING) as writer:
            day = self._require(writer, tokens)
            writer.add_spend(day, Spend(tokens, calls=1))
        return Reservation(day, tokens)

    def settle(self, reserved: Reservation, model: str, purpose: str, usage: dict[str, int]) -> None:
        """Replace what was set aside with what was used."""
        with self.log.write(SPENDING) as writer:
            writer.add_spend(reserved.day, Spend(usage["input_tokens"] + usage["output_tokens"] - reserved.tokens))
            session = self.session if writer.session(self.session) else None  # it may have been forgotten meanwhile
            writer.append_measure(session, self.log.now(), "usage", {"model": model, "purpose": purpose, **usage})

    def count_dropped(self, claims: int) -> None:
        if claims:
            with self.log.write(SPENDING) as writer:
                writer.add_spend(day_start(self.log.now(), self.log.zone), Spend(dropped_claims=claims))

    def _require(self, reader: Reader, tokens: int) -> int:
        now, zone = self.log.now(), self.log.zone
        day = day_start(now, zone)
        if (spent := reader.spend_on(day).tokens) + tokens > self.cap:
            raise CapReached(
                f"the daily cap of {self.cap:,} tokens is reached: {spent:,} are used, and the next job may take "
                f"{tokens:,}; wait a day or raise daily_tokens",
                until=day_start(now, zone, days_later=1),
            )
        return day


class Model:
    def __init__(self, name: str, client: Any, api: str, limits: Limits) -> None:
        self.name, self.limits = check_name(name, "the model"), limits
        if name == EXTRACTIVE:
            raise InvalidInput(f"{name} is the built-in summariser, not a model")
        self._api = check_choice(api, "the api", ("chat", "responses"))
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if client is None and not key:
            raise InvalidInput("there is no API key: set OPENAI_API_KEY (to any text, if the server needs no key)")
        import openai

        client = openai.OpenAI(api_key=key) if client is None else client
        if not isinstance(client, openai.OpenAI):
            raise InvalidInput(f"the client must be an openai.OpenAI, not {client!r:.40}")
        if not re.fullmatch(r"(?:[ -~]*[!-~])?", client.api_key):  # the HTTP library's error would quote the key
            raise InvalidInput("the API key has a line break, a final space or a character that is not ASCII")
        # The SDK's own retries would be billed without being counted.
        client = client.with_options(max_retries=0)
        self._create: Any = (client.chat.completions if api == "chat" else client.responses).with_raw_response.create
        self._refused: frozenset[str] = frozenset()  # the options that this server has turned down

    def meter(self, host: Host, session: str) -> Meter:
        return Meter(host.log, session, self.limits.daily_tokens)

    def ask(self, host: Host, session: str, prompt: Prompt, text: str, used: Counter[str]) -> Json:
        """The answer's JSON object. The tokens are added to `used`, and count towards the cap even if it fails."""
        text, meter = well_formed(text), self.meter(host, session)
        sent, most = prompt.tokens + count_tokens(text), self.limits.max_output_tokens
        reserved, purpose = meter.reserve(sent + most), f"failed {prompt.purpose}"
        usage = read_usage({"input_tokens": sent, "output_tokens": most})  # the worst, unless more becomes known
        try:
            with host.waiting():
                body = self._send(prompt, text, usage)
            usage = _billed(body) or usage
            answer = _as_json(_chat_text(body) if self._api == "chat" else _response_text(body))
            purpose = prompt.purpose
            return answer
        finally:
            meter.settle(reserved, self.name, purpose, usage)
            used.update(usage, calls=1)

    def _send(self, prompt: Prompt, text: str, usage: dict[str, int]) -> Json:
        import openai

        try:
            # The raw body, since the SDK's parser gives a str for HTML and half-made objects for other bodies.
            body = json.loads(self._post(prompt, text).http_response.content)
        except openai.APIConnectionError as error:
            if (cause := type(error.__cause__).__name__) in _AFTER_SENDING:
                raise BadAnswer(f"no whole answer came from the server ({cause})") from None
            usage["output_tokens"] = 0
            raise Unreachable(f"cannot reach {error.request.url.host}: {error.__cause__ or error}") from None
        except openai.APIStatusError as error:
            usage["output_tokens"] = 0
            raise _explain(error.status_code, error.code, error.body) from None
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise BadAnswer("the server's reply is not a JSON object; check the base URL")
        return body

    def _post(self, prompt: Prompt, text: str) -> Any:
        """A server that refuses one of OpenAI's newer options, which costs nothing, is asked again in the older way."""
        import openai

        while True:
            refused = self._refused
            try:
                return self._create(model=self.name, **self._request(prompt, text, refused))
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                named = {option for option, words in _NEWER_OPTIONS.items() if words.search(str(error.body))}
                if self._api != "chat" or named <= refused or _TOO_LONG.search(str(error.body)):
                    raise
                self._refused = refused | named

    def _request(self, prompt: Prompt, text: str, refused: frozenset[str]) -> Json:
        form, most = {"name": prompt.purpose, "strict": True, "schema": prompt.schema}, self.limits.max_output_tokens
        messages = [{"role": "system", "content": prompt.instructions}, {"role": "user", "content": text}]
        if self._api == "responses":
            output = {"format": {"type": "json_schema", **form}}
            return {"input": messages, "max_output_tokens": most, "store": False, "text": output}
        output_form: Json = {"type": "json_schema", "json_schema": form}
        if "json_schema" in refused:
            output_form = {"type": "json_object"}
            messages[0]["content"] += f"\n\nAnswer in JSON, with this schema: {json.dumps(prompt.schema)}"
        # A server without schemas may ignore the newer name of the limit, and the cap on spending needs the limit.
        limit = "max_tokens" if refused else "max_completion_tokens"
        return {"messages": messages, limit: most, "response_format": output_form}


def _explain(status: int, code: str | None, body: object) -> Unavailable:
    detail = one_line(str(body.get("message", "")), 200) if isinstance(body, dict) else ""
    if status == 401:  # its detail quotes a part of the key
        return Unreachable("the server refused the API key (401)")
    message = f"the server answered {status}" + f": {detail}" * bool(detail)
    if status in (403, 404) or code == "insufficient_quota":
        return Unreachable(message)
    is_too_long = status == 413 or (status == 400 and _TOO_LONG.search(f"{code} {detail}"))
    return TooLong(message) if is_too_long else BadAnswer(message)


def _billed(body: Json) -> dict[str, int] | None:
    try:
        usage = read_usage(body.get("usage"))
    except InvalidInput:
        return None
    return usage if usage["input_tokens"] else None


def _chat_text(body: Json) -> str:
    match body.get("choices"):
        case [{"message": {"refusal": str(refusal)}}, *_] if refusal:
            raise BadAnswer("the model refused")
        case [{"finish_reason": "length"}, *_]:
            raise BadAnswer("the answer was cut short; raise max_output_tokens")
        case [{"finish_reason": "content_filter"}, *_]:
            raise BadAnswer("the provider's content filter stopped the answer")
        case [{"message": {"content": str(text)}}, *_]:
            return text
    return ""


def _response_text(body: Json) -> str:
    match body:
        case {"incomplete_details": {"reason": "max_output_tokens"}}:
            raise BadAnswer("the answer was cut short; raise max_output_tokens")
        case {"incomplete_details": {"reason": str(reason)}} | {"error": {"code": str(reason)}}:
            raise BadAnswer(f"the response did not complete: {reason:.60}")
    text = ""
    for item in _dicts(body.get("output")):
        for part in _dicts(item.get("content")):
            if part.get("type") == "refusal":
                raise BadAnswer("the model refused")
            if part.get("type") == "output_text" and item.get("phase") != "commentary":
                text += str(part.get("text") or "")
    return text


def _dicts(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _as_json(text: str) -> Json:
    if not (text := _WRAPPING.sub("", text).strip()):
        raise BadAnswer("the model gave no answer")
    try:
        answer = json.loads(text)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise BadAnswer("the answer is not a whole JSON object")
    return answer
