"""Checking a project's installations and its store. Nothing is changed, and no command from a settings file is run."""

import importlib.util
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from memstore.context.system import describe_pins
from memstore.errors import MemstoreError
from memstore.integrations.hooks.briefing import pins_fit
from memstore.integrations.hooks.options import ENTRY, HookOptions
from memstore.integrations.hooks.project import STORE, project_store, worktrees
from memstore.integrations.hooks.settings import installed_in, settings_file
from memstore.integrations.setup.installation import Finding, Installation, Installer
from memstore.integrations.setup.transcripts import is_new_to, transcripts_of
from memstore.model.scopes import STORE_SCOPE
from memstore.recording.notes import standing_pins
from memstore.recording.pin_files import files_out_of_step
from memstore.services import Services
from memstore.storage.layout import Layout

NO_MCP = Finding("the MCP server needs a package", "pip install 'agent-memstore[mcp]', and install again")


def has_mcp() -> bool:
    return importlib.util.find_spec("mcp") is not None


def examine(project: Path, hosts: Iterable[Installer], expected: Installation, with_import: bool) -> Iterator[Finding]:
    stores, hosts = set[Path](), list(hosts)
    is_installed = is_broken = False
    for host in hosts:
        try:
            found = [*_installations(host, project, expected)]
            for installation in found:
                stores.add((installation.hooks or HookOptions()).store or project_store(str(project)))
                yield from _examine_host(host, installation, project)
            if len(found) > 1:
                twice = f"{host.NAME}: the hooks are in both the project's settings and yours"
                yield Finding(twice, f"memstore uninstall {host.NAME}")
            is_installed |= bool(found)
        except MemstoreError as error:
            is_broken = True
            yield Finding(f"{host.NAME}: {error}", "mend that file")
    if not (is_installed or is_broken):
        mends = (f"memstore install {host.NAME}" for host in hosts)
        yield Finding(f"there are no hooks for {project}", ", or ".join(mends))
    if is_installed:
        yield from interpreter_problems()
        if expected.mcp and not has_mcp():
            yield NO_MCP
    for store in sorted(stores):
        yield from _examine_store(store, project, with_import)
    if project / STORE in stores:
        for worktree in worktrees(project):
            if Layout(worktree / STORE).database.exists():
                mend = f"memstore export its store, import that here, and delete {worktree / STORE}"
                yield Finding(f"the worktree {worktree} has a store of its own", mend)


def interpreter_problems() -> Iterator[Finding]:
    if subprocess.run([sys.executable, *ENTRY, "--version"], capture_output=True, check=False).returncode:
        yield Finding(f"memstore is not installed for {sys.executable}", "pip install agent-memstore")


def _installations(host: Installer, project: Path, expected: Installation) -> Iterator[Installation]:
    for place in (project, None):
        is_users = place and settings_file(host.NAME, place) == settings_file(host.NAME, None)
        if not is_users and (found := installed_in(host.NAME, place)):
            # One environment has several names for its interpreter.
            is_ours = Path(found.python).parent == Path(sys.executable).parent and Path(found.python).exists()
            python = found.python if is_ours else sys.executable
            yield replace(expected, project=place, hooks=found.options, python=python)


def _examine_host(host: Installer, installation: Installation, project: Path) -> Iterator[Finding]:
    options = installation.hooks or HookOptions()
    was_given = {
        "--user": not installation.project,
        "--no-carry": not options.carry,
        "--no-mcp": not installation.mcp,
        "--no-permissions": not installation.permissions,
    }
    flags = [flag for flag in was_given if was_given[flag]]
    mend = shlex.join(["memstore", "install", host.NAME, *flags, *options._replace(carry=False).spelled()])
    for edit in host.edits(installation):
        if edit.is_wanted and edit.before == edit.after:
            yield Finding(f"{host.NAME}: {edit.what}, in {edit.path}")
        elif edit.is_wanted:
            yield Finding(f"{host.NAME}: {edit.what}, missing or out of date in {edit.path}", mend)
    yield from host.obstacles(installation, project)


def _examine_store(path: Path, project: Path, with_import: bool) -> Iterator[Finding]:
    past = transcripts_of(project) if with_import else []
    try:
        if not Layout(path).database.exists():
            yield Finding(f"the store {path}, which the first prompt will make")
        else:
            with Services(path, read_only=True) as services:
                past = [file for file in past if is_new_to(services.recorder, file)]
                with services.log.read() as reader:
                    sessions, pins = len(reader.sessions()), standing_pins(reader, [STORE_SCOPE])
            yield Finding(f"the store {path}; sessions: {sessions:,}, pins: {len(pins):,}")
            if not pins_fit(describe_pins(pins), path):
                yield Finding("the pins are longer than a host takes", "shorten or unpin some; see memstore pins")
            for name in files_out_of_step(pins, project):
                mend = f"review it, then memstore pin --file {shlex.quote(str(project / name))}"
                yield Finding(f"the pins differ from {name}", mend)
    except MemstoreError as error:
        yield Finding(f"the store {path} does not open: {error}", "memstore verify")
    else:
        if past:
            yield Finding(f"transcripts that are not in the store: {len(past):,}", "memstore import --project")
