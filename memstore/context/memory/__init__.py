"""The memory part of a context: what a reader needs from the events that have left it."""
