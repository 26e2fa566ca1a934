"""Time a capturing hook, as `memstore install` writes it, against `python -c "import sqlite3, json"`."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import memstore
from memstore.integrations.hooks.settings import with_hooks

TARGET = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    runs = parser.parse_args().runs
    hook = shlex.split(with_hooks({}, "claude-code", [])["hooks"]["PostToolUse"][0]["hooks"][0]["command"])
    commands = {"floor": [sys.executable, "-c", "import sqlite3, json"], "hook": hook}
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        # Both run from bytecode, as they do once installed.
        environment = os.environ | {
            "MEMSTORE_PATH": str(Path(folder, "store")),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode")),
        }
        for run in range(runs + 1):
            payload = {
                "hook_event_name": "PostToolUse",
                "session_id": "benchmark",
                "tool_name": "Bash",
                "tool_use_id": f"toolu_{run}",
                "tool_input": {"command": "pytest -v"},
                "tool_response": {"stdout": "tests/test_export.py::test_resume PASSED\n" * 50, "stderr": ""},
            }
            for name, command in commands.items():
                start = time.perf_counter()
                subprocess.run(command, input=json.dumps(payload).encode(), env=environment, check=True)
                seconds[name].append(time.perf_counter() - start)
        with memstore.open(environment["MEMSTORE_PATH"], read_only=True) as store:
            assert store.sessions()[0].events == 2 * (runs + 1), "the hook lost events"
    floor, took = (statistics.median(times[1:]) for times in seconds.values())  # the first run makes the store
    print(f"median of {runs} runs: floor {floor * 1000:.1f} ms, hook {took * 1000:.1f} ms")
    print(f"hook / floor: {took / floor:.2f} (target: at most {TARGET})")
    return int(took > TARGET * floor)


if __name__ == "__main__":
    sys.exit(main())
