import os

import pytest
from hypothesis import HealthCheck, settings

import memstore
from memstore.cli.app import run
from tests.support.clock import Clock
from tests.support.git import git

# No test may reach a hosted service, or report to one.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    OTEL_SDK_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    OPENAI_BASE_URL="http://127.0.0.1:9/v1",
    OPENAI_API_KEY="test",
    ANTHROPIC_BASE_URL="http://127.0.0.1:9",
    ANTHROPIC_API_KEY="test",
    GOOGLE_GEMINI_BASE_URL="http://127.0.0.1:9",
)
for variable in ("MEMSTORE_PATH", "MEMSTORE_PROXIED", "CLAUDE_PROJECT_DIR", "AZURE_OPENAI_ENDPOINT"):
    os.environ.pop(variable, None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_store(tmp_path, clock):
    """Opens stores on the test's clock. Each must be sound when the test ends."""
    opened = []

    def open_store(name="store", **options):
        defaults = {"timezone": "UTC", "schedule": False, "sync": False, "clock": clock}
        opened.append(memstore.open(tmp_path / name, **defaults | options))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()
    for path in {store.path for store in opened}:
        with memstore.open(path, read_only=True) as store:
            assert store.verify() == []


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def session(store):
    return store.session("work")


@pytest.fixture
def project(tmp_path, monkeypatch, cli):
    """A repository to work in, of a user with an empty home folder. Commands find their store by themselves."""
    for name in ("MEMSTORE_PATH", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "my app").mkdir()
    monkeypatch.chdir(tmp_path / "my app")
    git("init", "--initial-branch", "main")
    git("commit", "--allow-empty", "--message", "Start")
    return tmp_path / "my app"


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    """Runs a command on the store that the `store` fixture opens, and returns what it printed."""
    monkeypatch.setenv("MEMSTORE_PATH", str(tmp_path / "store"))

    def cli(*arguments, fails=False):
        code = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        if fails:
            assert err.startswith("memstore: ") and err.count("\n") == 1
        return err if fails else out

    return cli
