"""Adapters for agent frameworks and hosts. Each imports its library only when it is itself imported."""
