"""The words that callers choose among, as types."""

from typing import Literal

Format = Literal["openai", "responses", "anthropic", "gemini", "text"]
MessageFormat = Literal["openai", "responses", "anthropic", "gemini"]
PinKind = Literal["goal", "constraint", "preference", "decision"]
NoteKind = Literal["decision", "dead_end", "finding", "hypothesis", "question", "next_step"]
Recall = Literal["session", "group"]
ScopeKind = Literal["session", "group", "store"]  # the narrowest first
