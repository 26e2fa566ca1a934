"""Embedders: anything with a `name` and an `embed` method. Two are built in."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from memstore.errors import InvalidInput, Unavailable, missing_extra
from memstore.model.checks import check_name

_MOST_TOKENS = 256  # what small sentence models were trained on
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class Embedder(Protocol):
    """Turns texts into vectors, for search by meaning."""

    name: str  # vectors are stored under it, and are made again when it changes

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text. Several threads may call it at once."""


def check_embedder(embedder: Any) -> None:
    if embedder is not None:
        if not callable(getattr(embedder, "embed", None)):
            raise InvalidInput(f"an embedder needs an embed method and a name, which {embedder!r:.60} lacks")
        check_name(getattr(embedder, "name", None), "an embedder's name", 4096)
        _require("numpy")


def _require(*modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise missing_extra("embed", ImportError(name=module))


def _tokenizer(path: Path) -> Any:
    """LiteLLM and CrewAI need a `tokenizers` before 1.0. Its API differs, but it reads the same files."""
    import tokenizers

    truncation = {"max_length": _MOST_TOKENS, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
    described = json.loads(path.read_bytes()) | {"padding": None, "truncation": truncation}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(described))
    return tokenizer if tokenizers.__version__.startswith("0.") else tokenizer.compile()


class LocalEmbedder:
    """A mean-pooled ONNX sentence model, run on the CPU.

    `model` is a folder with `tokenizer.json` and the ONNX file, or the name of such a repository on the
    Hugging Face hub, which is downloaded when first needed.
    """

    def __init__(self, model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2") -> None:
        _require("numpy", "onnxruntime", "tokenizers", "huggingface_hub")
        self.name = check_name(os.fspath(model) if isinstance(model, os.PathLike) else model, "the model", 4096)
        self._loading = threading.Lock()

    def __repr__(self) -> str:
        return f"LocalEmbedder({self.name!r})"

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        import numpy as np

        with self._loading:
            tokenizer, session = self._model
        vectors = []
        # One text at a time is as fast on a CPU, and its vector then never depends on its batch.
        for text in texts:
            ids = np.array([tokenizer.encode(text).ids], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            states = session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})[0]
            vectors.append(states[0].mean(0).tolist())
        return vectors

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        tokenizer = _tokenizer(Path(self._file("tokenizer.json")))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the agent needs the other cores
        session = onnxruntime.InferenceSession(self._file(*_MODEL_FILES), options, ["CPUExecutionProvider"])
        return tokenizer, session

    def _file(self, *names: str) -> str:
        """The path of the first of these files that the model has. The hub is asked only if none is on disk."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError

        folder, cause = Path(self.name).expanduser(), ""
        is_folder = folder.is_dir() or folder.is_absolute() or self.name.startswith(".")
        for name in names:
            path = folder / name if is_folder else try_to_load_from_cache(self.name, name)
            if isinstance(path, str | Path) and Path(path).is_file():
                return str(path)
        for name in () if is_folder else names:
            try:
                return str(hf_hub_download(self.name, name))
            except EntryNotFoundError as error:
                cause = f": {error}"
        raise Unavailable(f"cannot find {' or '.join(names)} in the model {self.name}{cause}")


class OpenAIEmbedder:
    """Embeddings from OpenAI or a compatible server. The key and URL default to the usual environment variables."""

    def __init__(
        self,
        model: str = "text-embedding-3-small",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 10,
    ) -> None:
        self.name = check_name(model, "the model")
        self._options: dict[str, Any] = {"base_url": base_url, "api_key": api_key, "timeout": timeout}

    def __repr__(self) -> str:
        return f"OpenAIEmbedder({self.name!r})"

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        response = self._client.embeddings.create(model=self.name, input=list(texts), encoding_format="float")
        if not isinstance(getattr(response, "data", None), list):
            raise Unavailable(f"the server's answer holds no embeddings: {response!r:.100}")
        return [item.embedding for item in sorted(response.data, key=lambda item: item.index)]

    @cached_property
    def _client(self) -> Any:
        import openai

        options = dict(self._options)
        if options["base_url"] and not options["api_key"]:
            options["api_key"] = "none"  # OpenAI's key is not for other servers
        # A query waits for its vector, and the background work has its own retries.
        return openai.OpenAI(**options, max_retries=0)
