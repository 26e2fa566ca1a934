"""Checking, mending, copying and pruning a whole store."""
