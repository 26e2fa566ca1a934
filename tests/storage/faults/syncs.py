"""Taking one sync out of the running product, to show that the crash tests would notice."""

import os
import sys

from memstore.storage import sqlite

# Each sync is named by the function that asks for it, and comes with a scenario that needs it.
SYNCS = {
    "publishing: the bytes": "compact, seal and index",
    "publishing": "compact, seal and index",
    "make_folder": "create",
    "create": "backup",
    "delete": "forget",
    "sweep": "merge",
    "_connect": "append",
}


def remove_sync(name):
    fsync, flush, set_sync = os.fsync, sqlite.SqliteDatabase.flush, sqlite._set_sync

    def caller(depth):
        return sys._getframe(depth + 1).f_code.co_name

    def maybe_fsync(descriptor):
        if name != (caller(2) if caller(1) == "sync_folder" else f"{caller(1)}: the bytes"):
            fsync(descriptor)

    os.fsync = maybe_fsync
    sqlite.SqliteDatabase.flush = lambda database: caller(1) == name or flush(database)
    sqlite._set_sync = lambda connection, each_commit: set_sync(connection, each_commit and caller(1) != name)
