"""Memory for long agent runs: log events, fetch a budgeted context, run SQL."""

import importlib
from typing import TYPE_CHECKING, Any

from memstore.errors import (
    BudgetTooSmall,
    Corrupt,
    Incompatible,
    InvalidInput,
    LimitExceeded,
    MemstoreError,
    NotFound,
    Unavailable,
)

if TYPE_CHECKING:
    from memstore.compactors.summarizer import Draft, Summarizer, SummaryJob
    from memstore.context.receipt import Context
    from memstore.llm.summarizer import OpenAISummarizer
    from memstore.model.records import Claim, Entry, Event, Note, Summary
    from memstore.search.embedders import Embedder, LocalEmbedder, OpenAIEmbedder
    from memstore.session import Session
    from memstore.store import Store, open

__all__ = [
    "BudgetTooSmall",
    "Claim",
    "Context",
    "Corrupt",
    "Draft",
    "Embedder",
    "Entry",
    "Event",
    "Incompatible",
    "InvalidInput",
    "LimitExceeded",
    "LocalEmbedder",
    "MemstoreError",
    "NotFound",
    "Note",
    "OpenAIEmbedder",
    "OpenAISummarizer",
    "Session",
    "Store",
    "Summarizer",
    "Summary",
    "SummaryJob",
    "Unavailable",
    "open",
]

# Imported when first used, so that a process that only logs starts fast.
_LAZY = {
    **dict.fromkeys(("Claim", "Entry", "Event", "Note", "Summary"), "model.records"),
    **dict.fromkeys(("Store", "open"), "store"),
    "Session": "session",
    "Context": "context.receipt",
    "Draft": "compactors.summarizer",
    "Embedder": "search.embedders",
    "LocalEmbedder": "search.embedders",
    "OpenAIEmbedder": "search.embedders",
    "OpenAISummarizer": "llm.summarizer",
    "Summarizer": "compactors.summarizer",
    "SummaryJob": "compactors.summarizer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'memstore' has no attribute {name!r}")
        globals()[name] = found = getattr(importlib.import_module(f"memstore.{_LAZY[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return __all__
