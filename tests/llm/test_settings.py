import pytest

from memstore.llm.settings import read_settings
from tests.support.hosted import error
from tests.support.messages import rows, work


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "settings.toml"
    path.write_bytes('# größe\r\n[model]\r\nname = "m"\r\ndaily_tokens = 5_000\r\n'.encode(encoding))
    assert (read_settings(path).name, read_settings(path).limits.daily_tokens) == ("m", 5000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model", "Expected ']'"),
        ('name = "m"', "under [model]"),
        ('model = "m"', "under [model]"),
        ('[model]\napi_key = "sk-secret"', "keys come only from"),
        ("[model]\ndaily = 5", "one of name, base_url"),
        ('[model]\ndaily_tokens = "5"', "daily_tokens must be a whole number"),
        ("[model]\ndaily_tokens = -1", "at least 0"),
        ('[model]\nname = "auto"', "under [proxy]"),
        ('[model]\napi = "soap"', "chat, responses"),
        ('[model]\nbase_url = "127.0.0.1:8080"', "must be a URL"),
        ('[model]\nbase_url = "http://me:secret@127.0.0.1"', "no credentials"),
    ],
)
def test_a_bad_file_is_one_clear_line(store, cli, text, message):
    (store.path / "settings.toml").write_text(text)
    line = cli("compact", fails=True)
    assert "settings.toml: " in line and message in line and "secret" not in line


def test_a_missing_key_is_one_clear_line_and_a_dry_run_needs_none(session, cli, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    session.log_many(work(5))
    assert "set OPENAI_API_KEY" in cli("compact", "--model", "m", fails=True)
    assert "only proxy and wrap" in cli("compact", "--model", "auto", fails=True)
    assert "calls: 1," in cli("compact", "--model", "m", "--dry-run")


def test_a_server_named_in_the_file_never_gets_the_openai_key(store, session, api, cli, monkeypatch):
    session.log_many(work(5))
    api.script = [error(500)]
    with api.served():
        (store.path / "settings.toml").write_text(f'[model]\nbase_url = "{api.url}/v1"')
        assert "memstore status" in cli("compact", "--model", "mock", "--force", fails=True)
        assert api.headers["authorization"] == "Bearer none"
        monkeypatch.setenv("MEMSTORE_MODEL_KEY", "own")
        assert "upgraded: 1" in cli("compact", "--model", "mock", "--force")
        assert api.headers["authorization"] == "Bearer own"
    assert rows(store, "select summarizer from chunks") == [("mock",)]
    assert "calls 2, dropped claims 0" in cli("status")


@pytest.mark.parametrize("kind", ["messages"])
def test_the_file_can_name_anthropics_api(store, session, api, cli, monkeypatch, kind):
    session.log_many(work(5))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-own")
    with api.served():
        (store.path / "settings.toml").write_text(f'[model]\napi = "{kind}"\nbase_url = "{api.url}"')
        assert "upgraded: 1" in cli("compact", "--model", "mock", "--force")
    assert "sk-ant-own" not in str(api.headers)
