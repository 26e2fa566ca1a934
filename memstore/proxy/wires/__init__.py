"""The model APIs that the proxy speaks, one file each."""

from urllib.parse import unquote

from memstore.model.messages import OPENAI
from memstore.proxy.wires.chat import ChatWire
from memstore.proxy.wires.gemini import GeminiWire
from memstore.proxy.wires.messages import MessagesWire
from memstore.proxy.wires.responses import ResponsesWire
from memstore.proxy.wires.wire import Wire

_WIRES = (ChatWire, ResponsesWire, MessagesWire, GeminiWire)

AZURE = "azure"  # OpenAI's APIs at an endpoint of the user's own, so it has no default
BY_PROVIDER = {wire.provider: wire for wire in _WIRES}
KEY_FIELDS = [*dict.fromkeys(field for wire in _WIRES for field in wire.key_fields)]  # a gateway may take any


def route(provider: str, path: str) -> tuple[Wire, str] | None:
    """The API and the kind of a POST. Clients differ in how much of the path their base URL holds."""
    provider, path = OPENAI if provider == AZURE else provider, unquote(path).rstrip("/")
    routes = ((wire, end, kind) for wire in _WIRES if wire.provider == provider for end, kind in wire.routes.items())
    return next(((wire(path), kind) for wire, end, kind in routes if path.endswith(end)), None)
