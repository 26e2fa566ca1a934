"""The command line's model settings, from `settings.toml` in the store."""

import importlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from memstore.errors import InvalidInput, missing_extra
from memstore.llm.client import Limits, Model, anthropic_model, openai_model
from memstore.llm.summarizer import ModelSummarizer
from memstore.model.checks import check_choice
from memstore.storage.text_files import check_field, settings_table

AUTO = "auto"  # in the place of a name: each proxied session's own model

_TYPES = {"name": str, "base_url": str, "api": str, "probe": bool} | dict.fromkeys(vars(Limits()), int)


@dataclass(frozen=True)
class ModelSettings:
    limits: Limits
    name: str | None = None
    base_url: str | None = None
    api: str = "chat"
    probe: bool = False

    def model(self, name: str) -> Model:
        if name == AUTO:
            raise InvalidInput(f"--model {AUTO} borrows an agent's own model, so only proxy and wrap take it")
        if self.api == "messages":
            return anthropic_model(name, self._client("Anthropic"), self.limits)
        return openai_model(name, self._client("OpenAI"), self.api, self.limits)

    def summarizer(self, name: str) -> ModelSummarizer:
        return ModelSummarizer(self.model(name), self.probe)

    def _client(self, kind: str) -> Any:
        if self.base_url is None:
            return None
        try:
            sdk = importlib.import_module(kind.lower())
        except ImportError as error:
            raise missing_extra(kind.lower(), error) from None
        # A store may come from anyone, so a server that its file names never gets the provider's key.
        key = os.environ.get("MEMSTORE_MODEL_KEY", "").strip() or "none"
        return getattr(sdk, kind)(base_url=self.base_url, api_key=key)


def read_settings(path: Path) -> ModelSettings:
    with settings_table(path, "model") as fields:
        for name, value in fields.items():
            _check(name, value)
        return ModelSettings(Limits(**{name: fields.pop(name) for name in vars(Limits()) if name in fields}), **fields)


def _check(name: str, value: Any) -> None:
    if "key" in name.lower():
        raise InvalidInput(
            f"remove {name}: keys come only from OPENAI_API_KEY, ANTHROPIC_API_KEY or MEMSTORE_MODEL_KEY"
        )
    check_field(name, value, _TYPES)
    if name == "name" and value == AUTO:
        raise InvalidInput(f'only a proxy can borrow a model, so put model = "{AUTO}" under [proxy]')
    if name == "api":
        check_choice(value, "api", ("chat", "responses", "messages"))
    if name == "base_url":
        url = urlsplit(str(value))
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.port == 0:
            raise InvalidInput("base_url must be a URL with no credentials in it, such as http://127.0.0.1:8080/v1")
