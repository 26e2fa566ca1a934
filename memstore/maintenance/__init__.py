"""Checking and describing a whole store."""
