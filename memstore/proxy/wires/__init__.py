"""The model APIs that the proxy speaks, one file each."""

from memstore.proxy.wires.chat import ChatWire
from memstore.proxy.wires.messages import MessagesWire
from memstore.proxy.wires.responses import ResponsesWire
from memstore.proxy.wires.wire import Wire

_WIRES = (ChatWire(), ResponsesWire(), MessagesWire())


def route(provider: str, path: str) -> tuple[Wire, str] | None:
    """The API and the kind of a POST. Clients differ in how much of the path their base URL holds."""
    routes = ((wire, end, kind) for wire in _WIRES if wire.provider == provider for end, kind in wire.routes.items())
    return next(((wire, kind) for wire, end, kind in routes if path.rstrip("/").endswith(end)), None)
