"""Having a release's own code, taken from git, write a store."""

import io
import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.data import ROOT

RELEASES = {1: "1aca14f", 2: "de8094a"}  # by the format that each wrote

# The sample, and then enough days for merged and retired segments, folds and an index. It dies with the store open.
SCRIPT = """
import json, os, sys, memstore
from tests.storage.sample import fill, views
from tests.support.clock import Clock
from tests.support.messages import user, work

assert memstore.__file__.startswith(os.getcwd())
clock = Clock()
store = memstore.open(sys.argv[1], "Europe/Berlin", segments=sys.argv[2] or None, schedule=False, clock=clock)
keyed, long = fill(store, clock), store.session("long")
found = long.log(user("Always deploy from the zanzibar branch."))
for day in range(9):
    long.log_many([user(f"Go on with day {day}."), *work(6, 100 + 6 * day)])
    long.context(900)
    clock.advance(days=1)
    store.compact()
long.log_many(work(6, 900))
long.context(900)
contents = {"keyed": keyed, "found": found, "message": store.get(keyed).message, "views": views(store)}
print(json.dumps(contents), flush=True)
os._exit(0)
"""


def written_by_the_release(version, scratch, location, segments=""):
    """What the store holds, by the release's own account."""
    archive = subprocess.run(["git", "archive", "--format=zip", RELEASES[version]], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the project lacks the commit {RELEASES[version]}")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(source := scratch.resolve() / "release")
    command = [sys.executable, "-c", SCRIPT, location, segments]
    return json.loads(subprocess.run(command, cwd=source, stdout=subprocess.PIPE, check=True).stdout)
