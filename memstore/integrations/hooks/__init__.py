"""Hooks for Claude Code and Codex. One runs for every tool call, so what it imports must be light."""
