"""Each project's own store."""

import os
from pathlib import Path

from memstore.errors import InvalidInput
from memstore.model.locations import is_url
from memstore.storage.disk import disk_errors, make_folder

STORE = ".memstore"


def project_root(start: Path) -> Path:
    """The nearest folder with a store or a repository. A home folder is no parent project: all would share it."""
    start, home = start.resolve(), Path.home().resolve()
    for folder in (start, *start.parents):
        if folder == home:
            break
        if (folder / STORE).is_dir() or (folder / ".git").exists():
            return folder
    return start


def folder_of(store: str) -> Path:
    if is_url(store):
        raise InvalidInput("hooks need a store in a folder, not a URL; import transcripts into a shared store instead")
    return Path(store).expanduser()


def project_store(cwd: str) -> Path:
    if chosen := os.environ.get("MEMSTORE_PATH"):
        return folder_of(chosen)
    # The agent's own folder moves with each `cd`; Claude Code also says where it was started.
    return project_root(Path(os.environ.get("CLAUDE_PROJECT_DIR") or cwd)) / STORE


def hide_from_git(store: Path) -> None:
    """Make a new store's folder, ignored by a file inside it, so that none of the project's files change."""
    with disk_errors():
        if store.name == STORE or not store.exists():
            make_folder(store)
            if not (store / ".gitignore").exists():
                (store / ".gitignore").write_text("*\n", encoding="utf-8")
