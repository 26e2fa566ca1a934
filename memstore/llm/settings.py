"""The command line's model settings, from `settings.toml` in the store."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from memstore.errors import InvalidInput
from memstore.llm.client import Limits, Model
from memstore.llm.summarizer import OpenAISummarizer
from memstore.model.checks import check_choice
from memstore.storage.settings_file import check_field, settings_table

_TYPES = {"name": str, "base_url": str, "api": str, "probe": bool} | dict.fromkeys(vars(Limits()), int)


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
    with settings_table(path, "model") as fields:
        for name, value in fields.items():
            _check(name, value)
        return ModelSettings(Limits(**{name: fields.pop(name) for name in vars(Limits()) if name in fields}), **fields)


def _check(name: str, value: Any) -> None:
    if "key" in name.lower():
        raise InvalidInput(f"remove {name}: keys come only from OPENAI_API_KEY, or MEMSTORE_MODEL_KEY with a base_url")
    check_field(name, value, _TYPES)
    if name == "api":
        check_choice(value, "api", ("chat", "responses"))
    if name == "base_url":
        url = urlsplit(str(value))
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.port == 0:
            raise InvalidInput("base_url must be a URL with no credentials in it, such as http://127.0.0.1:8080/v1")
