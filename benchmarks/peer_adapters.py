"""Each peer behind the same two calls, set up as its own docs suggest, on disk where it can be."""

import asyncio
import re
import sqlite3
import zlib
from abc import ABC, abstractmethod
from datetime import timedelta
from pathlib import Path
from typing import Any

from repeated import central_sentences
from workload import Clock, Message, text_of

import memstore

_DIMENSIONS = 384


class Peer(ABC):
    @abstractmethod
    def add(self, messages: list[Message]) -> None: ...

    @abstractmethod
    def context(self) -> list[str]:
        """The text of each message that the model would get."""

    def add_history(self, messages: list[Message]) -> None:
        """Add many, then do any upkeep once."""
        self.add(messages)

    @abstractmethod
    def close(self) -> None: ...


class Memstore(Peer):
    def __init__(self, folder: Path, budget: int) -> None:
        self._clock, self._budget = Clock(), budget
        self._store = memstore.open(folder, "UTC", schedule=False, clock=self._clock)
        self._session = self._store.session("run")

    def add(self, messages: list[Message]) -> None:
        self._clock.now += timedelta(seconds=6 * len(messages))
        self._session.log_many(messages)

    def context(self) -> list[str]:
        return list(map(text_of, self._session.context(self._budget).messages))

    def add_history(self, messages: list[Message]) -> None:
        self.add(messages)
        self._store.compact()

    def close(self) -> None:
        self._store.compact(force=True)
        self._store.close()


class AgentsSession(Peer):
    """It has no budget, so its context is the whole history."""

    def __init__(self, folder: Path, budget: int) -> None:
        from agents import SQLiteSession

        self._session, self._runner = SQLiteSession("run", folder / "agents.sqlite"), asyncio.Runner()

    def add(self, messages: list[Any]) -> None:
        self._runner.run(self._session.add_items(messages))

    def context(self) -> list[str]:
        items: list[Any] = self._runner.run(self._session.get_items())
        return list(map(text_of, items))

    def close(self) -> None:
        self._session.close()
        self._runner.close()


def _stand_in_model() -> Any:
    from langchain_core.language_models.chat_models import SimpleChatModel

    class Central(SimpleChatModel):
        @property
        def _llm_type(self) -> str:
            return "stand-in"

        def _call(self, messages: list[Any], *arguments: Any, **options: Any) -> str:
            return central_sentences(messages[-1].text.rpartition("<messages>")[2].replace("\\n", "\n"), 1500)

    return Central()


class Summarization(Peer):
    """It keeps its messages in memory, so its appends are not durable and it uses no disk."""

    def __init__(self, folder: Path, budget: int, **options: Any) -> None:
        from langchain.agents.middleware import SummarizationMiddleware

        self._middleware: Any = SummarizationMiddleware(
            _stand_in_model(), trigger=("tokens", budget), keep=("tokens", budget // 4), **options
        )
        self._messages: list[Any] = []

    def add(self, messages: list[Message]) -> None:
        from langchain_core.messages import convert_to_messages

        self._messages += convert_to_messages(messages)

    def context(self) -> list[str]:
        if update := self._middleware.before_model({"messages": self._messages}, None):
            self._messages = update["messages"][1:]  # the first only says to remove the old ones
        return list(map(_langchain_text, self._messages))

    def add_history(self, messages: list[Message]) -> None:
        self.add(messages)
        self.context()

    def close(self) -> None:
        pass


class Checkpointed(Summarization):
    """The same middleware in a graph whose state is kept by LangGraph's SQLite checkpointer."""

    def __init__(self, folder: Path, budget: int) -> None:
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, MessagesState, StateGraph

        super().__init__(folder, budget)
        self._connection = sqlite3.connect(folder / "checkpoints.sqlite", check_same_thread=False)
        graph: Any = StateGraph(MessagesState)
        graph.add_node("summarise", lambda state: self._middleware.before_model(state, None))
        self._graph = graph.add_edge(START, "summarise").compile(SqliteSaver(self._connection))
        self._thread = {"configurable": {"thread_id": "run"}}

    def add(self, messages: list[Message]) -> None:
        self._graph.update_state(self._thread, {"messages": messages}, "summarise")

    def context(self) -> list[str]:
        state = self._graph.invoke({"messages": []}, self._thread, durability="exit")
        return list(map(_langchain_text, state["messages"]))

    def close(self) -> None:
        self._connection.close()


def _langchain_text(message: Any) -> str:
    return "\n".join([message.text, *(f"{call['name']} {call['args']}" for call in getattr(message, "tool_calls", []))])


class LlamaIndex(Peer):
    def __init__(self, folder: Path, budget: int) -> None:
        from llama_index.core.memory import Memory

        from memstore.model.tokens import encoding

        self._runner = asyncio.Runner()
        uri = f"sqlite+aiosqlite:///{folder / 'llama.sqlite'}"
        self._memory = Memory.from_defaults(
            "run",
            token_limit=budget,
            token_flush_size=budget // 10,
            tokenizer_fn=encoding().encode_ordinary,
            async_database_uri=uri,
        )

    def add(self, messages: list[Message]) -> None:
        from llama_index.core.llms import ChatMessage

        self._runner.run(
            self._memory.aput_messages([ChatMessage(role=one["role"], content=text_of(one)) for one in messages])
        )

    def context(self) -> list[str]:
        return [message.content or "" for message in self._runner.run(self._memory.aget())]

    def close(self) -> None:
        self._runner.run(self._memory.sql_store._async_engine.dispose())
        self._runner.close()


class Mem0(Peer):
    """With `infer=False` and hashed words for vectors, since it needs a model for both. Its context is a search."""

    def __init__(self, folder: Path, budget: int) -> None:
        from langchain_core.embeddings import Embeddings
        from mem0 import Memory

        class HashedWords(Embeddings):
            def embed_documents(self, texts: list[str]) -> list[list[float]]:
                return list(map(self.embed_query, texts))

            def embed_query(self, text: str) -> list[float]:
                used = {zlib.crc32(word.encode()) % _DIMENSIONS for word in re.findall(r"\w+", text[:1000].lower())}
                return [float(index in used) + 1e-6 for index in range(_DIMENSIONS)]

        vectors = {"path": str(folder / "qdrant"), "on_disk": True, "embedding_model_dims": _DIMENSIONS}
        self._memory = Memory.from_config(
            {
                "llm": {"provider": "langchain", "config": {"model": _stand_in_model()}},
                "embedder": {"provider": "langchain", "config": {"model": HashedWords()}},
                "vector_store": {"provider": "qdrant", "config": vectors},
                "history_db_path": str(folder / "history.sqlite"),
            }
        )
        self._last = ""

    def add(self, messages: list[Message]) -> None:
        plain = [{"role": one["role"], "content": text_of(one).strip() or "(empty)"} for one in messages]
        self._memory.add(plain, user_id="run", infer=False)
        self._last = plain[-1]["content"]

    def context(self) -> list[str]:
        return [hit["memory"] for hit in self._memory.search(self._last[:1000], filters={"user_id": "run"})["results"]]

    def close(self) -> None:
        self._memory.vector_store.client.close()
