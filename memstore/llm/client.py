"""One call for a JSON answer, within the store's daily cap."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from memstore.compactors.summarizer import CapReached, Host, RateLimited, Unreachable
from memstore.errors import InvalidInput, Unavailable, missing_extra
from memstore.llm.apis import Api, BadAnswer, Chat, Messages, Prompt, Responses, TooLong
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

Post = Callable[[Json], tuple[int, bytes]]  # sends a request, and gives the status and body, or raises `lost(…)`

_LEAST_INPUT = 1000
# The model may have run, and be billed. These are names, since the client may be on httpx or on httpx2.
_AFTER_SENDING = ("ReadTimeout", "ReadError", "RemoteProtocolError", "DecodingError")
_TOO_LONG = re.compile(r"context.{0,12}(?:length|size|window)|too (?:long|large)|too many tokens", re.IGNORECASE)
_NO_ACCOUNT = re.compile("credit balance|API key (?:not valid|expired)")  # Anthropic and Gemini say so with a 400
_WRAPPING = re.compile(r"\A\s*(?:<think>.*?</think>\s*)?(?:```(?:json)?)?|```\s*\Z", re.DOTALL)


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
    sent: int
    most_output: int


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

    def reserve(self, sent: int, most_output: int) -> Reservation:
        with self.log.write(SPENDING) as writer:
            day = self._require(writer, sent + most_output)
            writer.add_spend(day, Spend(sent + most_output, calls=1))
        return Reservation(day, sent, most_output)

    def settle(self, reserved: Reservation, model: str, purpose: str, usage: dict[str, int]) -> None:
        """Replace what was set aside with what was used. A call that was not billed counts for its input."""
        counted = usage["input_tokens"] + usage["output_tokens"] or reserved.sent
        with self.log.write(SPENDING) as writer:
            writer.add_spend(reserved.day, Spend(counted - reserved.sent - reserved.most_output))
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
    def __init__(self, name: str, api: Api, post: Post, limits: Limits) -> None:
        self.name, self.limits = check_name(name, "the model"), limits
        if name == EXTRACTIVE:
            raise InvalidInput(f"{name} is the built-in summariser, not a model")
        self._api, self._post = api, post
        self._refused: frozenset[str] = frozenset()  # the options that this server has turned down

    def meter(self, host: Host, session: str) -> Meter:
        return Meter(host.log, session, self.limits.daily_tokens)

    def ask(self, host: Host, session: str, prompt: Prompt, text: str, used: Counter[str]) -> Json:
        """The answer's JSON object. The tokens are added to `used`, and count towards the cap even if it fails."""
        text, meter = well_formed(text), self.meter(host, session)
        sent, most = prompt.tokens + count_tokens(text), self.limits.max_output_tokens
        reserved, purpose = meter.reserve(sent, most), f"failed {prompt.purpose}"
        usage = read_usage({"input_tokens": sent, "output_tokens": most})  # the worst, unless more becomes known
        try:
            with host.waiting():
                body = self._send(prompt, text, usage)
            usage = _billed(body.get(self._api.usage_field)) or usage
            answer = _as_json(self._api.text_of(body))
            purpose = prompt.purpose
            return answer
        finally:
            meter.settle(reserved, self.name, purpose, usage)
            used.update(usage, calls=1)
            host.paid_for.add(session)

    def _send(self, prompt: Prompt, text: str, usage: dict[str, int]) -> Json:
        try:
            status, content = self._negotiate(prompt, text)
        except Unreachable:
            usage.update(input_tokens=0, output_tokens=0)
            raise
        if status >= 300:  # only a server that failed may have run the model
            usage.update(input_tokens=usage["input_tokens"] if status >= 500 else 0, output_tokens=0)
            raise _explain(status, _object_in(content) or {})
        if (body := _object_in(content)) is None:
            raise BadAnswer("the server's reply is not a JSON object; check the base URL")
        return body

    def _negotiate(self, prompt: Prompt, text: str) -> tuple[int, bytes]:
        """A server that refuses one of the newer options, which costs nothing, is asked again in the older way."""
        while True:
            refused, most = self._refused, self.limits.max_output_tokens
            status, content = self._post(self._api.request(self.name, prompt, text, most, refused))
            error = content.decode(errors="replace") if status in (400, 422) else ""
            named = {option for option, words in self._api.newer_options.items() if words.search(error)}
            if named <= refused or _TOO_LONG.search(error):
                return status, content
            self._refused = refused | named


def openai_model(name: str, client: Any, api: str, limits: Limits) -> Model:
    import openai

    is_chat = check_choice(api, "the api", ("chat", "responses")) == "chat"
    client = _checked(client, openai.OpenAI, "OPENAI_API_KEY")
    create = (client.chat.completions if is_chat else client.responses).with_raw_response.create
    return Model(name, Chat() if is_chat else Responses(), _through(create, openai), limits)


def anthropic_model(name: str, client: Any, limits: Limits) -> Model:
    try:
        import anthropic
    except ImportError as error:
        raise missing_extra("anthropic", error) from None
    create = _checked(client, anthropic.Anthropic, "ANTHROPIC_API_KEY").messages.with_raw_response.create
    return Model(name, Messages(), _through(create, anthropic), limits)


def _checked(client: Any, kind: type, variable: str) -> Any:
    """The client, or else one with the key in that variable. The SDK's own retries would be billed but not counted."""
    if client is None:
        if not (key := os.environ.get(variable, "").strip()):
            raise InvalidInput(f"there is no API key: set {variable} (to any text, if the server needs no key)")
        client = kind(api_key=key)
    if kind not in type(client).__mro__:
        raise InvalidInput(f"the client must be an {kind.__name__.lower()}.{kind.__name__}, not {client!r:.40}")
    if not re.fullmatch(r"(?:[ -~]*[!-~])?", client.api_key or ""):  # the HTTP library's error would quote the key
        raise InvalidInput("the API key has a line break, a final space or a character that is not ASCII")
    return client.with_options(max_retries=0)


def _through(create: Callable[..., Any], sdk: ModuleType) -> Post:
    def post(request: Json) -> tuple[int, bytes]:
        try:
            # The raw body, since the SDK's parser gives a str for HTML and half-made objects for other bodies.
            response = create(**request).http_response
        except sdk.APIConnectionError as error:
            raise lost(error.request.url.host, error.__cause__ or error) from None
        except sdk.APIStatusError as error:
            response = error.response
        return response.status_code, response.read()

    return post


def lost(host: str, cause: BaseException) -> Unavailable:
    """The error for a call that got no reply."""
    if (kind := type(cause).__name__) in _AFTER_SENDING:
        return BadAnswer(f"no whole answer came from the server ({kind})")
    return Unreachable(f"cannot reach {host}: {cause}")


def _explain(status: int, body: Json) -> Unavailable:
    error = inner if isinstance(inner := body.get("error"), dict) else body
    code, detail = error.get("code"), one_line(str(error.get("message", "")), 200)
    if status == 401:  # its detail quotes a part of the key
        return Unreachable("the server refused the API key (401)")
    message = f"the server answered {status}" + f": {detail}" * bool(detail)
    if status in (402, 403, 404) or code == "insufficient_quota" or _NO_ACCOUNT.search(detail):
        return Unreachable(message)
    if status == 429:
        return RateLimited(message)
    is_too_long = status == 413 or (status == 400 and _TOO_LONG.search(f"{code} {detail}"))
    return TooLong(message) if is_too_long else BadAnswer(message)


def _billed(given: object) -> dict[str, int] | None:
    try:
        usage = read_usage(given)
    except InvalidInput:
        return None
    return usage if usage["input_tokens"] else None


def _object_in(text: str | bytes) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _as_json(text: str) -> Json:
    if not (text := _WRAPPING.sub("", text).strip()):
        raise BadAnswer("the model gave no answer")
    if (answer := _object_in(text)) is None:
        raise BadAnswer("the answer is not a whole JSON object")
    return answer
