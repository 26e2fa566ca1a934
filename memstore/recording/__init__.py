"""Checking what callers record, and appending it to the log."""
