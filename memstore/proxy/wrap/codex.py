"""Codex, which takes its base URL from config.toml or its command line, and not from the environment."""

import contextlib
import functools
import json
import tomllib
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput
from memstore.integrations.hooks.settings import settings_file
from memstore.integrations.setup.installation import SERVER
from memstore.model.messages import OPENAI, Json
from memstore.proxy.access import in_header
from memstore.proxy.running import Proxy
from memstore.proxy.wrap.command import MCP_SERVER, Command, Launch
from memstore.storage.text_files import read_text

_CHATGPT = "https://chatgpt.com/backend-api/codex"


class Codex(Command):
    TAKES_TOOLS = True

    def upstreams(self, given: dict[str, str]) -> dict[str, str]:
        if self._provider == OPENAI:
            url, has_login = self._config.get("openai_base_url"), True
        else:
            own = self._config.get("model_providers", {}).get(self._provider)
            if not isinstance(own, dict):
                raise InvalidInput(f"Codex's built-in provider {self._provider!r} has no base URL that can be changed")
            url, has_login = own.get("base_url"), own.get("requires_openai_auth", False)
        if not (url or OPENAI in given) and has_login and self._is_signed_in_with_chatgpt():
            url = _CHATGPT
        return ({OPENAI: str(url)} if url else {}) | given

    def through(self, proxy: Proxy, offers_tools: bool, scratch: Path) -> Launch:
        # Other users can read a command line, so the secret goes in a header that Codex fills from the environment.
        url, config = f"{proxy.origin}/{OPENAI}", dict[str, Any]()
        if self._provider == OPENAI:
            variables = {"OPENAI_PROJECT": in_header(proxy.secret, self.environment.get("OPENAI_PROJECT", ""))}
            config["openai_base_url"] = url
        else:
            variables, table = {"MEMSTORE_PROXY_SECRET": in_header(proxy.secret)}, f"model_providers.{self._provider}"
            config[f"{table}.base_url"] = url
            config[f"{table}.env_http_headers.X-Memstore-Secret"] = "MEMSTORE_PROXY_SECRET"
        if offers_tools:
            server = MCP_SERVER | {
                "env_vars": ["MEMSTORE_PATH", "MEMSTORE_REDACT", "MEMSTORE_GROUP"],
                "required": True,
                "startup_timeout_sec": 60,
            }
            config |= {f"mcp_servers.{SERVER}.{name}": value for name, value in server.items()}
        options = [part for key, value in config.items() for part in ("-c", f"{key}={_toml(value)}")]
        # Beside the user's own, since those of a subcommand replace those before it.
        at = max((end for _, end, _ in self._values_of("-c", "--config")), default=1)
        return Launch([*self.arguments[:at], *options, *self.arguments[at:]], self._environment(variables))

    @property
    def _provider(self) -> str:
        return "oss" if "--oss" in self.arguments else str(self._config.get("model_provider", OPENAI))

    @functools.cached_property
    def _config(self) -> Json:
        """A project's own file is left out, since it may not name a provider."""
        config = _read_toml(_home() / "config.toml")
        for *_, profile in self._values_of("-p", "--profile"):
            config = _merged(config, _read_toml(_home() / f"{profile}.config.toml"))
        for *_, setting in self._values_of("-c", "--config"):
            key, _, text = setting.partition("=")
            value: Any = text.strip().strip("\"'")
            with contextlib.suppress(tomllib.TOMLDecodeError):
                value = tomllib.loads(f"value = {text}")["value"]
            for name in reversed(key.strip().split(".")):
                value = {name: value}
            config = _merged(config, value)
        return config

    def _is_signed_in_with_chatgpt(self) -> bool:
        if self.environment.get("CODEX_API_KEY"):
            return False
        try:
            login = json.loads((_home() / "auth.json").read_bytes())
        except (OSError, ValueError):
            if self._config.get("cli_auth_credentials_store", "file") == "file":
                return False
            raise InvalidInput(
                f"Codex's login is in a keyring; give its service with --openai, as {_CHATGPT}"
            ) from None
        return bool(login.get("tokens")) and login.get("auth_mode") != "apikey"


def _home() -> Path:
    return settings_file("codex", None).parent


def _read_toml(path: Path) -> Json:
    try:
        return tomllib.loads(read_text(path, missing_ok=True))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}") from None


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {name: _merged(under.get(name), value) for name, value in over.items()}


def _toml(value: object) -> str:
    """JSON's strings, lists and booleans are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
