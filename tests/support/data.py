"""The public data sets, which sit beside the project and may be absent."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not in ../shared/data")


def read_run(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
