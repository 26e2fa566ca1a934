"""Errors, sorted by what the caller should do next."""


class MemstoreError(Exception):
    """The base of every error that memstore raises."""


class InvalidInput(MemstoreError, ValueError):
    """Change the call. Nothing was written."""


class NotFound(MemstoreError, LookupError):
    """Check the ref, name or path."""


class BudgetTooSmall(MemstoreError):
    """Ask again with a budget of at least `minimum`, or unpin something."""

    def __init__(self, budget: int, minimum: int) -> None:
        super().__init__(budget, minimum)
        self.budget = budget
        self.minimum = minimum

    def __str__(self) -> str:
        return f"a budget of {self.budget} cannot hold the pins and the newest messages; use at least {self.minimum}"


class LimitExceeded(MemstoreError):
    """A query ran out of time or memory. Narrow it, or raise the limit."""


class Unavailable(MemstoreError):
    """The disk is full, the store is locked or access is denied. Remove the cause and try again."""


class Incompatible(MemstoreError):
    """A newer memstore wrote this store. Upgrade."""


class Corrupt(MemstoreError):
    """Stored data is damaged. Run `memstore verify`, and restore from a backup."""


def missing_extra(extra: str, error: ImportError) -> Unavailable:
    return Unavailable(f"{error.name or error} is not installed; run: pip install 'agent-memstore[{extra}]'")
