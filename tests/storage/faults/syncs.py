"""Taking one sync out of the running product, to show that the crash tests would notice."""

import sys

from memstore.storage import disk
from memstore.storage.folder import connection, sqlite

# Each sync is named by the function that asks for it, and comes with a scenario that needs it.
SYNCS = {
    "publishing: the bytes": "compact, seal and index",
    "publishing": "compact, seal and index",
    "make_folder": "create",
    "create": "backup",
    "delete": "forget",
    "sweep": "merge",
    "seal": "merge",
    "_connect": "append",
}


def remove_sync(name):
    fsync, flush, set_sync = disk._sync, sqlite.SqliteDatabase.flush, connection.set_sync

    def caller(depth):
        return sys._getframe(depth + 1).f_code.co_name

    def maybe_fsync(descriptor):
        if name != (caller(2) if caller(1) == "sync_folder" else f"{caller(1)}: the bytes"):
            fsync(descriptor)

    disk._sync = maybe_fsync
    sqlite.SqliteDatabase.flush = lambda database: caller(1) == name or flush(database)
    connection.set_sync = lambda sql, each_commit: set_sync(sql, each_commit and caller(1) != name)
