"""Each project's own store."""

import os
from pathlib import Path

from memstore.errors import InvalidInput
from memstore.model.checks import is_url
from memstore.storage.disk import disk_errors, make_folder

STORE = ".memstore"
HOSTS_FOLDER = ".hosts"  # in a store that hooks use: how far they have read, and what they have told each session


def project_root(start: Path, known: Path | None = None) -> Path:
    """The nearest folder with a store or a repository, or that is `known` to be a project.

    A worktree belongs to its main checkout. A home folder is no parent project: all would share it.
    """
    start, home = start.resolve(), Path.home().resolve()
    for folder in (start, *start.parents):
        if folder == home:
            break
        if folder == known or os.path.isdir(folder / STORE):  # noqa: PTH112, as a folder may be closed to us
            return folder
        if os.path.exists(folder / ".git"):  # noqa: PTH110
            main = main_checkout(folder)
            return project_root(main / start.relative_to(folder), known) if main else folder
    return start


def main_checkout(folder: Path) -> Path | None:
    """The checkout that a linked worktree was made from."""
    try:
        own = folder / _path_in(folder / ".git").removeprefix("gitdir:").strip()
        shared = (own / _path_in(own / "commondir")).resolve()
    except (OSError, ValueError):
        return None
    return shared.parent if shared.name == ".git" and shared.is_dir() else None


def worktrees(project: Path) -> list[Path]:
    """A main checkout's linked worktrees, as git has them on record."""
    with disk_errors():
        links = sorted(project.glob(".git/worktrees/*/gitdir"))
        return [(link.parent / _path_in(link)).resolve().parent for link in links]


def _path_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes().strip())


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
