"""The command line's model settings, from `settings.toml` in the store."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from memstore.errors import InvalidInput
from memstore.llm.client import Limits, Model
from memstore.llm.summarizer import OpenAISummarizer
from memstore.model.checks import check_choice
from memstore.storage.text_files import read_text

_TYPES = {"name": str, "base_url": str, "api": str, "probe": bool} | dict.fromkeys(vars(Limits()), int)
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a whole number"}


@dataclass(frozen=True)
class ModelSettings:
    limits: Limits
    name: str | None = None
    base_url: str | None = None
    api: str = "chat"
    probe: bool = False

    def model(self, name: str) -> Model:
        return Model(name, self._client(), self.api, self.limits)

    def summarizer(self, name: str) -> OpenAISummarizer:
        return OpenAISummarizer(name, self._client(), api=self.api, probe=self.probe, **vars(self.limits))

    def _client(self) -> Any:
        if self.base_url is None:
            return None
        import openai

        # A store may come from anyone, so a server that its file names never gets the OpenAI key.
        return openai.OpenAI(base_url=self.base_url, api_key=os.environ.get("MEMSTORE_MODEL_KEY", "").strip() or "none")


def read_settings(path: Path) -> ModelSettings:
    text = read_text(path, missing_ok=True)
    try:
        given = tomllib.loads(text)
        fields = given.pop("model", {})
        if given or not isinstance(fields, dict):
            raise InvalidInput(f"{next(iter(given), 'model')} is not a setting here; settings go under [model]")
        for name, value in fields.items():
            _check(name, value)
        return ModelSettings(Limits(**{name: fields.pop(name) for name in vars(Limits()) if name in fields}), **fields)
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None


def _check(name: str, value: Any) -> None:
    if "key" in name.lower():
        raise InvalidInput(f"remove {name}: keys come only from OPENAI_API_KEY, or MEMSTORE_MODEL_KEY with a base_url")
    kind = _TYPES[check_choice(name, "a setting", _TYPES)]
    if type(value) is not kind:
        raise InvalidInput(f"{name} must be {_TYPE_NAMES[kind]}, not {value!r:.40}")
    if name == "api":
        check_choice(value, "api", ("chat", "responses"))
    if name == "base_url":
        url = urlsplit(str(value))
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.port == 0:
            raise InvalidInput("base_url must be a URL with no credentials in it, such as http://127.0.0.1:8080/v1")
