"""The services that the proxy calls. It calls no other."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from memstore.errors import InvalidInput
from memstore.proxy.wires import AZURE, BY_PROVIDER

DEFAULTS = {name: wire.upstream for name, wire in BY_PROVIDER.items()}
VARIABLES = {name: wire.variables for name, wire in BY_PROVIDER.items()} | {AZURE: ("AZURE_OPENAI_ENDPOINT",)}


def from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    found = {name: next(filter(None, map(environment.get, VARIABLES[name])), None) for name in VARIABLES}
    return {name: url for name, url in found.items() if url}


def choose(urls: Mapping[str, str], secret: str) -> dict[str, str]:
    """Each provider's base URL, checked. An error never repeats one, since it may hold a key."""
    chosen = {name: url.strip() for name, url in (DEFAULTS | dict(urls)).items()}
    for name, url in chosen.items():
        if not _is_base_url(url):
            example = DEFAULTS.get(name, "https://NAME.openai.azure.com")
            raise InvalidInput(f"the {name} upstream must be a base URL such as {example}")
        if secret in url:
            option = f"give --{name}, or " if name in DEFAULTS else ""
            raise InvalidInput(f"the {name} upstream is this store's own proxy; {option}unset its variable")
    return chosen


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_plain = url.isprintable() and " " not in url and not (parts.fragment or parts.username)
        return is_plain and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
