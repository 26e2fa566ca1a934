"""What the tests of the framework adapters share."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.support.data import ROOT

BUDGET, STEPS = 3000, 200
PIN = "Never touch the billing tables."
TASK = "Audit every shard."
INSTRUCTIONS = "You are a careful auditor. " * 40


def inspect(shard: int) -> str:
    """Describe one shard."""
    return f"shard_{shard} holds {shard * 37} rows\n" + "all of its checksums are in order\n" * 15


def in_new_process(module, function, *arguments):
    code = f"import sys; from {module} import {function}; {function}(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=ROOT, check=True)


async def while_locked(store, work):
    """Run `work` while the store is locked. Only the event loop unlocks it, so work that stalls the loop fails."""
    with closing(sqlite3.connect(store.path / "log.sqlite")) as other:
        other.execute("begin immediate")
        task = asyncio.ensure_future(work)
        await asyncio.sleep(0.2)
        assert not task.done()
    return await task
