"""The Python side of the fake disk in disk.c."""

import ctypes
import os
import shutil

_PAGE = 4096


class Disk:
    def __init__(self, root, shadow):
        self.root, self.shadow = root, shadow
        self._library = ctypes.CDLL(None)

    def watch(self):
        """Start watching, with all that is under the root now taken as synced."""
        self._library.disk_watch(bytes(self.root), bytes(self.shadow))
        for path in [self.root, *self.root.rglob("*")]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        self.fail(-1)

    def fail(self, step, is_full=False):
        self._library.disk_fail(ctypes.c_long(step), is_full)

    @property
    def steps(self):
        return self._library.disk_steps()

    def lose_power(self, keeps):
        """Put back what was synced. `keeps()` says whether one unsynced page, size or folder reached the disk."""
        live = {path.stat().st_ino: path for path in [self.root, *self.root.rglob("*")]}

        def synced(inode):
            path = self.shadow / str(inode)
            return path.read_bytes() if path.exists() else b""

        def folder(inode):
            if inode in live and keeps():
                entries = [(path.stat().st_ino, path.is_dir(), path.name) for path in sorted(live[inode].iterdir())]
            else:
                lines = (line.split(" ", 2) for line in synced(inode).decode().splitlines())
                entries = [(int(child), is_folder == "1", name) for child, is_folder, name in lines]
            return {name: (folder if is_folder else file)(child) for child, is_folder, name in entries}

        def file(inode):
            old = synced(inode)
            new = live[inode].read_bytes() if inode in live else old
            size = len(new if keeps() else old)
            sources = ((new if at < len(new) and keeps() else old, at) for at in range(0, size, _PAGE))
            return b"".join(source[at : at + _PAGE].ljust(_PAGE, b"\0") for source, at in sources)[:size]

        tree = folder(self.root.stat().st_ino)
        shutil.rmtree(self.root)
        _write(self.root, tree)


def _write(path, content):
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.mkdir()
        for name, child in content.items():
            _write(path / name, child)
