"""Any program that reads its base URL from the environment, as the SDKs do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from memstore.integrations.setup.installation import Installation
from memstore.proxy.running import Proxy
from memstore.proxy.upstreams import VARIABLES, from_environment

# It finds the store in the environment, since a store's URL may hold a password.
MCP_SERVER = Installation(None, None).server


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


class Command:
    TAKES_TOOLS = False

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.arguments, self.environment = list(arguments), dict(environment)

    def upstreams(self, given: dict[str, str]) -> dict[str, str]:
        """Those given, and else the base URLs that the user has set for it."""
        return from_environment(self.environment) | given

    def through(self, proxy: Proxy, offers_tools: bool, scratch: Path) -> Launch:
        """Only this user can read the folder `scratch`."""
        return Launch(self.arguments, self._environment(self._pointed(proxy.base_urls)))

    def _pointed(self, base_urls: Mapping[str, str]) -> dict[str, str]:
        return {
            variable: url
            for name, url in base_urls.items()
            for variable in VARIABLES[name]
            if variable == VARIABLES[name][0] or variable in self.environment
        }

    def _environment(self, added: Mapping[str, str]) -> dict[str, str]:
        environment = self.environment | dict(added)
        if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
            direct = environment.get("no_proxy") or environment.get("NO_PROXY")
            if direct != "*":
                environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [direct, "127.0.0.1"])))
        return environment

    def _values_of(self, *names: str) -> list[tuple[int, int, str]]:
        """Where each use of an option starts and ends among the arguments, and its value."""
        found, arguments = [], self.arguments
        for at, argument in enumerate(arguments[: arguments.index("--") if "--" in arguments else None]):
            name, has_value, value = argument.partition("=")
            if name in names and has_value:
                found.append((at, at + 1, value))
            elif name in names and at + 1 < len(arguments):
                found.append((at, at + 2, arguments[at + 1]))
        return found
