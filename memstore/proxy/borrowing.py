"""`--model auto`: each session's summaries are written by the model, upstream and API key of its own requests.

A key is held in memory only. A session's meta gets a mark that was made with the key of its latest request. Only that
mark says whose session it is, so every process that has been lent the key agrees.
"""

import contextlib
import hashlib
import json
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import httpx2
from cachetools import LRUCache

from memstore.errors import MemstoreError
from memstore.importers.keys import describe
from memstore.llm.client import Limits, Model, lost
from memstore.llm.summarizer import ModelSummarizer, Summarizers
from memstore.model.messages import Json
from memstore.proxy.turn import Turn
from memstore.proxy.wires.wire import Wire
from memstore.recording.recorder import Recorder
from memstore.storage.reader import Reader

_MARK = "summarised_with"  # in a session's meta
_LENDERS_KEPT = 1000
_TIMEOUT = httpx2.Timeout(300, connect=30)
# The headers that say whose account a request is for, or that a gateway routes by.
_OF_THE_ACCOUNT = re.compile(r"auth|key|token|organization|project|workspace|provider|config")
_NOT_BORROWED = re.compile(r"^x-memstore-|^x-stainless-|idempotency|cache|^proxy-|^\?")
_OF_THE_PROTOCOL = ("anthropic-version", "alt", "api-version", "beta")  # in the headers or the query
_SHORTEST_KEY = 6
# Claude's, Google's and GitHub's logins. ChatGPT's is a JWT, but so are those that Azure bills by the token.
_LOGIN, _JWT = re.compile(r"(?:^| )(?:sk-ant-oat|ya29\.|gh[ou]_|tid=)"), re.compile(r"(?:^| )eyJ[\w-]+\.[\w-]+\.")
_OF_A_LOGIN = "a subscription's login is never borrowed, so --model auto leaves these sessions' summaries as quotes"


@dataclass(frozen=True, repr=False)
class _Lender:
    url: httpx2.URL
    headers: dict[str, str]
    model: str
    wire: Wire
    account: str  # the same for one upstream and key

    @property
    def name(self) -> str:
        return _hashed(self.account, self.model, self.wire.format)

    def mark_for(self, session: str) -> str:
        """Whoever can read one session's mark cannot make another's from it."""
        return f"{self.name}.{_hashed(self.account, session)}"

    def without_keys(self, error: bytes) -> bytes:
        for value in _keys_in(self.url, self.headers):
            if len(key := value.rpartition(" ")[2]) >= _SHORTEST_KEY:
                error = error.replace(key.encode(), b"[key]")
        return error


class BorrowedModels(Summarizers):
    """It serves only the sessions whose key it has been lent."""

    name = "auto"

    def __init__(self, limits: Limits, probe: bool, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._limits, self._probe, self._warn = limits, probe, warn
        self._lenders = LRUCache[str, tuple[_Lender, ModelSummarizer]](_LENDERS_KEPT)
        self._lock, self._has_warned = threading.Lock(), False
        self._client: httpx2.Client | None = None

    def borrow(self, recorder: Recorder, session: str, turn: Turn, url: httpx2.URL, headers: Mapping[str, str]) -> None:
        """From a request that the upstream has accepted."""
        lender = None if _is_login(url, headers) else _lender_of(turn, url, headers)
        if lender is None and not self._has_warned:
            self._has_warned = True
            self._warn(_OF_A_LOGIN)
        mark = lender.mark_for(session) if lender else ""
        with contextlib.suppress(MemstoreError):
            with recorder.log.read() as reader:
                is_marked = _mark_of(reader, session) == mark
            if not is_marked:
                with recorder.log.write(session) as writer:
                    describe(recorder, writer, session, {_MARK: mark})
        with self._lock, contextlib.suppress(MemstoreError):  # as for a model whose name the store cannot take
            if lender and self._lenders.get(lender.name) is None:
                self._lenders[lender.name] = lender, self._summarizer_of(lender)
                self.look_at_groups_again()

    def for_session(self, reader: Reader, session: str) -> ModelSummarizer | None:
        mark = _mark_of(reader, session)
        with self._lock:
            lender, summarizer = self._lenders.get(mark.partition(".")[0], (None, None))
        return summarizer if lender and lender.mark_for(session) == mark else None

    def _summarizer_of(self, lender: _Lender) -> ModelSummarizer:
        def post(request: Json) -> tuple[int, bytes]:
            # Made at first use, off the agent's path. Its own `post` would add other callers' cookies.
            client = self._client = self._client or httpx2.Client()
            extensions = {"timeout": _TIMEOUT.as_dict()}
            try:
                sent = httpx2.Request("POST", lender.url, headers=lender.headers, json=request, extensions=extensions)
                response = client.send(sent)
            except httpx2.HTTPError as error:
                raise lost(lender.url.host, error) from None
            content = response.content if response.is_success else lender.without_keys(response.content)
            return response.status_code, content

        model = Model(lender.model, lender.wire.summary_api, post, self._limits)
        return ModelSummarizer(model, self._probe, lender.account)


def _mark_of(reader: Reader, session: str) -> str:
    row = reader.session(session)
    return str(json.loads(row.meta).get(_MARK, "")) if row and row.meta else ""


def _is_login(url: httpx2.URL, headers: Mapping[str, str]) -> bool:
    given = [headers.get(name, "") for name in ("authorization", "x-api-key")]
    is_azure = url.host.endswith((".azure.com", ".azure-api.net"))
    return bool(
        any(map(_LOGIN.search, given))
        or (any(map(_JWT.search, given)) and not is_azure)
        or "oauth-" in headers.get("anthropic-beta", "")
        or "chatgpt-account-id" in headers
        or url.host == "chatgpt.com"
    )


def _lender_of(turn: Turn, url: httpx2.URL, headers: Mapping[str, str]) -> _Lender:
    wanted = (name for name in headers if _OF_THE_ACCOUNT.search(name) or name in _OF_THE_PROTOCOL)
    own = {name: headers[name] for name in wanted if not _NOT_BORROWED.search(name)}
    upstream = url.netloc.decode() + url.path.removesuffix(turn.wire.path)
    account = _hashed(upstream, turn.credentials.digest.hex(), *_keys_in(url, own))  # that digest is salted
    if (path := turn.wire.path_unstreamed(url.path)) != url.path:
        url = url.copy_with(path=path).copy_remove_param("alt")
    return _Lender(url, own, turn.model, turn.wire, account)


def _keys_in(url: httpx2.URL, headers: Mapping[str, str]) -> list[str]:
    """All that is sent again and may say who pays. A gateway can take its key under any name."""
    fields = sorted([*headers.items(), *url.params.multi_items()])
    return [value.removeprefix("Bearer ") for name, value in fields if name not in _OF_THE_PROTOCOL]


def _hashed(*parts: str) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).hexdigest()
