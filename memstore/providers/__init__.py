"""Conversations that a provider compacts itself, with the pins put back on every request."""
