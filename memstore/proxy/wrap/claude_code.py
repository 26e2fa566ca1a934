"""Claude Code, whose settings files outrank the environment."""

import contextlib
import json
from pathlib import Path
from urllib.parse import urlsplit

from memstore.errors import InvalidInput, MemstoreError
from memstore.integrations.hooks.settings import settings_file
from memstore.integrations.setup.installation import SERVER
from memstore.model.messages import ANTHROPIC, Json
from memstore.proxy.running import Proxy
from memstore.proxy.wrap.command import MCP_SERVER, Command, Launch
from memstore.storage.text_files import read_text
from memstore.tools.definitions import READING

_BASE_URL, _TOOL_SEARCH = "ANTHROPIC_BASE_URL", "ENABLE_TOOL_SEARCH"


class ClaudeCode(Command):
    TAKES_TOOLS = True

    def upstreams(self, given: dict[str, str]) -> dict[str, str]:
        url = self._own(_BASE_URL)
        return super().upstreams({ANTHROPIC: str(url)} if url else {}) | given

    def _own(self, variable: str) -> object:
        """What the user has set it to, wherever Claude Code looks."""
        local = settings_file("claude-code", Path.cwd())
        files = {
            "user": settings_file("claude-code", None),
            "project": local.with_name("settings.json"),
            "local": local,
        }
        sources = next((value.split(",") for *_, value in self._values_of("--setting-sources")), files)
        layers = [*(_read(path) for source, path in files.items() if source in sources), self._given_settings()]
        values = [self.environment.get(variable), *(_object(layer, "env").get(variable) for layer in layers)]
        return next(filter(None, reversed(values)), None)

    def through(self, proxy: Proxy, offers_tools: bool, scratch: Path) -> Launch:
        variables, settings = {_BASE_URL: proxy.base_urls[ANTHROPIC]}, self._given_settings()
        # It turns tool search off for any base URL but Anthropic's, and then sends every MCP tool with each request.
        if urlsplit(str(self._own(_BASE_URL) or "")).hostname in (None, "api.anthropic.com"):
            variables[_TOOL_SEARCH] = str(self._own(_TOOL_SEARCH) or "true")
        settings["env"] = _object(settings, "env") | variables
        options = [f"--settings={scratch / 'settings.json'}"]
        if offers_tools:
            permissions = _object(settings, "permissions")
            allowed = [*permissions.get("allow", ()), *(f"mcp__{SERVER}__{tool}" for tool in READING)]
            settings["permissions"] = permissions | {"allow": allowed}
            (scratch / "mcp.json").write_text(json.dumps({"mcpServers": {SERVER: MCP_SERVER}}), "utf-8")
            options.insert(0, f"--mcp-config={scratch / 'mcp.json'}")
        (scratch / "settings.json").write_text(json.dumps(settings), "utf-8")
        replaced = {at for start, end, _ in self._values_of("--settings") for at in range(start, end)}
        program, *rest = (argument for at, argument in enumerate(self.arguments) if at not in replaced)
        return Launch([program, *options, *rest], self._environment(variables))

    def _given_settings(self) -> Json:
        """Claude Code takes one --settings, so ours has to include the user's."""
        for *_, value in self._values_of("--settings")[-1:]:
            text = value if value.lstrip().startswith("{") else read_text(Path(value))
            with contextlib.suppress(ValueError):
                settings = json.loads(text)
                if isinstance(settings, dict):
                    return settings
            raise InvalidInput("Claude Code's --settings must be a JSON object, or a file that holds one")
        return {}


def _read(path: Path) -> object:
    """Claude Code passes over a file that it cannot read."""
    try:
        return json.loads(read_text(path))
    except (MemstoreError, ValueError):
        return None


def _object(settings: object, name: str) -> Json:
    return value if isinstance(settings, dict) and isinstance(value := settings.get(name), dict) else {}
