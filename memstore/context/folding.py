"""Goes once its importers take `AsOf` from `request`."""

from memstore.context.request import AsOf

__all__ = ["AsOf"]
