"""Bringing evidence for a query back into a context."""
