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
    from pyarrow import Table

    from memstore.compactors.runner import Compaction
    from memstore.compactors.summarizer import Draft, Summarizer, SummaryJob
    from memstore.context.audit import Audit
    from memstore.context.receipt import Context, Cover, Receipt
    from memstore.context.state import State
    from memstore.importers.items import ImportReport
    from memstore.llm.summarizer import AnthropicSummarizer, OpenAISummarizer
    from memstore.maintenance.forget import Forgotten
    from memstore.maintenance.repair import Repair
    from memstore.model.choices import Format, MessageFormat, NoteKind, PinKind, Recall, ScopeKind
    from memstore.model.records import Claim, Entry, Event, Note, Record, SessionInfo, Summary
    from memstore.providers.anthropic import AnthropicConversation, AsyncAnthropicConversation
    from memstore.providers.openai import AsyncOpenAIConversation, OpenAIConversation
    from memstore.search.embedders import Embedder, LocalEmbedder, OpenAIEmbedder
    from memstore.search.hits import Hit
    from memstore.search.paging import Page
    from memstore.session import AsyncSession, Session
    from memstore.store import Store, open
    from memstore.tools.dispatch import Tools

__version__ = "0.3.0"
__all__ = [
    "AnthropicConversation",
    "AnthropicSummarizer",
    "AsyncAnthropicConversation",
    "AsyncOpenAIConversation",
    "AsyncSession",
    "Audit",
    "BudgetTooSmall",
    "Claim",
    "Compaction",
    "Context",
    "Corrupt",
    "Cover",
    "Draft",
    "Embedder",
    "Entry",
    "Event",
    "Forgotten",
    "Format",
    "Hit",
    "ImportReport",
    "Incompatible",
    "InvalidInput",
    "LimitExceeded",
    "LocalEmbedder",
    "MemstoreError",
    "MessageFormat",
    "NotFound",
    "Note",
    "NoteKind",
    "OpenAIConversation",
    "OpenAIEmbedder",
    "OpenAISummarizer",
    "Page",
    "PinKind",
    "Recall",
    "Receipt",
    "Record",
    "Repair",
    "ScopeKind",
    "Session",
    "SessionInfo",
    "State",
    "Store",
    "Summarizer",
    "Summary",
    "SummaryJob",
    "Table",
    "Tools",
    "Unavailable",
    "open",
]

# Imported when first used, so that a process that only logs starts fast. Annotations that name these as
# `memstore.Context` cost nothing until `get_type_hints` asks.
_LAZY = {
    "memstore.compactors.runner": "Compaction",
    "memstore.compactors.summarizer": "Draft Summarizer SummaryJob",
    "memstore.context.audit": "Audit",
    "memstore.context.receipt": "Context Cover Receipt",
    "memstore.context.state": "State",
    "memstore.importers.items": "ImportReport",
    "memstore.llm.summarizer": "AnthropicSummarizer OpenAISummarizer",
    "memstore.maintenance.forget": "Forgotten",
    "memstore.maintenance.repair": "Repair",
    "memstore.model.choices": "Format MessageFormat NoteKind PinKind Recall ScopeKind",
    "memstore.model.records": "Claim Entry Event Note Record SessionInfo Summary",
    "memstore.providers.anthropic": "AnthropicConversation AsyncAnthropicConversation",
    "memstore.providers.openai": "AsyncOpenAIConversation OpenAIConversation",
    "memstore.search.embedders": "Embedder LocalEmbedder OpenAIEmbedder",
    "memstore.search.hits": "Hit",
    "memstore.search.paging": "Page",
    "memstore.session": "AsyncSession Session",
    "memstore.store": "Store open",
    "memstore.tools.dispatch": "Tools",
    "pyarrow": "Table",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names.split():
                globals()[name] = found = getattr(importlib.import_module(module), name)
                return found
        raise AttributeError(f"module 'memstore' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
