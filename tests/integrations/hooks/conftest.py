import io
import json
import sys

import pytest

from memstore.integrations.hooks import run as hooks
from memstore.storage.folder import sqlite


@pytest.fixture
def store(project, open_store):
    return open_store("my app/.memstore")


@pytest.fixture
def hook(project, monkeypatch, capsys):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", sqlite.BUSY_SECONDS)  # a hook shortens it for its process

    def hook(event, *options, **fields):
        payload = {"hook_event_name": event, "session_id": "s1", "cwd": str(project), **fields}
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(payload).encode())))
        code = hooks.run(options)
        out, err = capsys.readouterr()
        assert (code, err) == (0, "")
        return out and json.loads(out)

    return hook
