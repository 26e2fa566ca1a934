"""The real Gemini CLI, Cline and opencode, whose transcripts are imported. They run as the hosts do, on loopback."""

import json
import platform
import re

import httpx2

from tests.support.hosted import Api
from tests.support.hosts import Call, Model
from tests.support.hosts.programs import Host, npm_installed

_CPU = "arm64" if platform.machine() == "aarch64" else "x64"


class GeminiModel(Api):
    """A scripted model behind Gemini's API, with the steps of `Model`. What is not streamed asks for a summary."""

    SUMMARY = "<state_snapshot>You must always drop the old view.</state_snapshot>"

    def input_tokens(self, request):
        return 1000

    def route(self, request, body):
        if request.url.path.endswith(":countTokens"):
            return httpx2.Response(200, json={"totalTokens": 100})
        is_stream = request.url.path.endswith(":streamGenerateContent")
        step = self.next_step("Done.") if is_stream else self.SUMMARY
        parts = [
            {"functionCall": {"name": part.name, "args": part.given}} if isinstance(part, Call) else {"text": part}
            for part in (step if type(step) is list else [step])
        ]
        answer = {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": self.input_tokens(request), "candidatesTokenCount": 20},
        }
        if not is_stream:
            return httpx2.Response(200, json=answer)
        return httpx2.Response(
            200, text=f"data: {json.dumps(answer)}\n\n", headers={"content-type": "text/event-stream"}
        )


class OtherAgent(Host):
    MODEL = Model

    @classmethod
    def program(cls):
        """Call this once while there is a network. No script of the package runs there."""
        name = re.sub(r"\W+", "-", cls.PACKAGE).strip("-")
        return npm_installed(name, cls.PACKAGE, "--ignore-scripts") / cls.PROGRAM


class GeminiCli(OtherAgent):
    PACKAGE, PROGRAM, FOLDER, MODEL = "@google/gemini-cli@0.72.0", ".bin/gemini", ".gemini", GeminiModel

    def point_at(self, url):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "test", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        (self.settings / "settings.json").write_text(json.dumps(settings))

    def work(self, prompt, goes_on=False):
        resume = ["--resume", "latest"] if goes_on else []
        self.execute([self.program(), "--model", "gemini-2.5-pro", "--yolo", *resume, "--prompt", prompt])

    def transcripts(self):
        return sorted(self.settings.glob("tmp/*/chats/**/*.jsonl"))

    def shell(self, command):
        return Call("run_shell_command", {"command": command})


class Cline(OtherAgent):
    PACKAGE, PROGRAM, FOLDER = f"@cline/cli-linux-{_CPU}@3.0.76", ".bin/cline", ".cline"

    def point_at(self, url):
        self.env |= {"CLINE_NO_AUTO_UPDATE": "1", "CLINE_SESSION_BACKEND_MODE": "local"}
        provider = {"provider": "anthropic", "apiKey": "test", "model": "claude-sonnet-4-5", "baseUrl": f"{url}/v1"}
        saved = {"settings": provider, "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}
        (self.settings / "data/settings").mkdir(parents=True)
        settings = {"version": 1, "lastUsedProvider": "anthropic", "providers": {"anthropic": saved}}
        (self.settings / "data/settings/providers.json").write_text(json.dumps(settings))

    def work(self, prompt, goes_on=False):
        assert not goes_on, "Cline resumes a session only in a terminal"
        self.execute([self.program(), "--act", "--auto-approve", "true", prompt])

    def transcripts(self):
        return sorted(self.settings.glob("data/sessions/*/*.messages.json"))

    def shell(self, command):
        return Call("run_commands", {"commands": [command]})


class Opencode(OtherAgent):
    PACKAGE, PROGRAM = f"opencode-linux-{_CPU}@1.19.5", f"opencode-linux-{_CPU}/bin/opencode"
    FOLDER = ".config/opencode"

    def point_at(self, url):
        off = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD"
        self.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in off.split()}
        settings = {
            "model": "anthropic/claude-sonnet-4-5",
            "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": "test"}}},
            "share": "disabled",
        }
        (self.settings / "opencode.json").write_text(json.dumps(settings))

    def work(self, prompt, goes_on=False):
        # With a title it asks the model for none.
        self.execute(
            [self.program(), "run", "--pure", *(["--continue"] if goes_on else ["--title", "A title"]), prompt]
        )

    def transcripts(self):
        listed = self.execute([self.program(), "session", "list", "--pure", "--format", "json"]).stdout
        paths = [self.home / f"{session['id']}.json" for session in json.loads(listed)]
        for path in paths:
            path.write_text(self.execute([self.program(), "export", "--pure", path.stem]).stdout)
        return paths

    def shell(self, command):
        return Call("bash", {"command": command, "description": "A command"})
