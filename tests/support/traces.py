"""Looking for text in every file of a store, raw and decoded."""

import json
import subprocess
import sys

import pyarrow.parquet as pq


def files_holding(root, text):
    """Use it on a closed store, or through `files_holding_now`: closing a file drops this process's locks on it."""
    return sorted(
        str(path.relative_to(root))
        for path in root.rglob("*")
        if text in path.name or (path.is_file() and text.lower().encode() in _content(path).lower())
    )


def _content(path):
    raw = path.read_bytes()
    if raw.startswith(b"PAR1") and raw.endswith(b"PAR1"):
        return raw + repr(pq.ParquetFile(path).read(use_threads=False).to_pydict()).encode()
    return raw


def files_holding_now(store, text):
    """The same for an open store, whose write-ahead log a close would delete."""
    script = "import json, shutil, sys; shutil.copytree(*json.loads(sys.argv[1]), dirs_exist_ok=True)"
    copy = store.path.with_name(f"copy-{len(list(store.path.parent.iterdir()))}")
    subprocess.run([sys.executable, "-SI", "-c", script, json.dumps([str(store.path), str(copy)])], check=True)
    return files_holding(copy, text)
