"""Building a context within a token budget."""
