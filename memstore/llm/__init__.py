"""Summaries and probes by a model, behind a daily cap."""
