"""Commands that connect coding agents and MCP clients."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memstore.cli.events import import_each, say_totals
from memstore.cli.options import AsJson, open_to_write
from memstore.cli.output import say, say_json, warn
from memstore.errors import InvalidInput
from memstore.integrations.hooks.options import BACKGROUND, HookOptions
from memstore.integrations.hooks.project import HOSTS_FOLDER, folder_of, hide_from_git, project_root, project_store
from memstore.model.checks import check_choice, is_url
from memstore.services import Services
from memstore.storage.disk import disk_errors, make_folder

if TYPE_CHECKING:
    from memstore.integrations.setup.installation import Installation, Installer

commands = typer.Typer()

HostName = Annotated[str, typer.Argument(metavar="HOST", help="claude-code or codex.")]
ForUser = Annotated[bool, typer.Option("--user", help="Change your own settings, which apply to every project.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the change and write nothing.")]
Mcp = Annotated[bool, typer.Option(help="The MCP server, with which the agent searches and takes notes.")]
Permissions = Annotated[bool, typer.Option(help="The permission to use its reading tools without asking.")]
Past = Annotated[bool, typer.Option("--import/--no-import", help="This project's past sessions, from both hosts.")]
Carry = Annotated[bool, typer.Option("--carry", help="Tell each new session what the project's other sessions did.")]
Redact = Annotated[bool, typer.Option("--redact", help="Mask keys and passwords before they are stored.")]
ProjectStore = Annotated[
    str | None, typer.Option("--store", metavar="PATH", help="The store's folder; the project's own by default.")
]


@commands.command()
def install(
    host: HostName,
    user: ForUser = False,
    carry: Annotated[bool, typer.Option(help="Tell each session what the project's other sessions did.")] = True,
    mcp: Mcp = True,
    permissions: Permissions = True,
    past: Past = True,
    redact: Annotated[bool | None, typer.Option(help="Mask keys and passwords. By default, as installed.")] = None,
    dry_run: DryRun = False,
    store: ProjectStore = None,
) -> None:
    """Set a coding agent up to remember this project. Repeating it changes nothing."""
    from memstore.integrations.hooks.settings import installed_in
    from memstore.integrations.setup import doctor, installer_for
    from memstore.integrations.setup.installation import Installation
    from memstore.integrations.setup.transcripts import transcripts_of

    chosen, project = installer_for(host), project_root(Path.cwd())
    before = HookOptions()
    with suppress(InvalidInput):  # installing mends a hook that cannot run
        if found := installed_in(host, None if user else project):
            before = found.options
    options = _options_of(carry, before.redact if redact is None else redact, store)
    options = options._replace(store=options.store or before.store)
    installation = Installation(
        None if user else project, options, mcp=mcp and doctor.has_mcp(), permissions=permissions
    )
    path = options.store or project_store(".")
    transcripts = transcripts_of(project) if past else []
    list(chosen.obstacles(installation, project))  # a file that does not parse stops all, before any is changed
    _change(chosen, installation, dry_run)
    if dry_run:
        return say(f"Transcripts to import into {path}: {len(transcripts):,}")
    if transcripts or not (user or options.store):
        hide_from_git(path)
        with disk_errors():
            make_folder(path / HOSTS_FOLDER)
    if transcripts:
        with open_to_write(str(path), redact=options.redact) as opened:
            reports, failures = import_each(opened, transcripts)
        say_totals(reports)
        for failure in failures:
            warn(failure)
    left = [*chosen.obstacles(installation, project), *doctor.interpreter_problems()]
    if mcp and not installation.mcp:
        left.append(doctor.NO_MCP)
    for finding in left:
        say(f"Left to do, since {finding.text}: {finding.mend}.")
    say("It takes effect in the next session. `memstore doctor` checks all of it.")


@commands.command()
def uninstall(host: HostName, user: ForUser = False, dry_run: DryRun = False) -> None:
    """Take all that `install` added out of a coding agent's settings. The store stays."""
    from memstore.integrations.setup import installer_for
    from memstore.integrations.setup.installation import Installation

    _change(installer_for(host), Installation(None if user else project_root(Path.cwd()), None, mcp=False), dry_run)


def _change(host: "Installer", installation: "Installation", dry_run: bool) -> None:
    edits = list(host.edits(installation))
    changed = [edit for edit in edits if edit.after != edit.before]
    if not changed:
        say(f"Nothing to change in {edits[0].path}")
    for edit in changed:
        if dry_run:
            say(edit.diff())
        else:
            edit.make()
            say(f"Added {edit.what} to {edit.path}" if edit.is_wanted else f"Took {edit.what} out of {edit.path}")
    if not dry_run:
        host.after_edits(installation)


@commands.command()
def doctor(
    host: Annotated[str | None, typer.Argument(metavar="[HOST]", help="claude-code or codex; both by default.")] = None,
    mcp: Mcp = True,
    permissions: Permissions = True,
    past: Past = True,
    as_json: AsJson = False,
) -> None:
    """Check all that `install` sets up for this project, and say how to fix what is wrong."""
    from memstore.integrations.setup import INSTALLERS, installer_for
    from memstore.integrations.setup.doctor import examine
    from memstore.integrations.setup.installation import Installation

    hosts = [installer_for(host)] if host else list(INSTALLERS.values())
    findings = list(examine(project_root(Path.cwd()), hosts, Installation(None, None, mcp, permissions), past))
    if as_json:
        say_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            say(f"WRONG  {finding.text}\n       Mend: {finding.mend}" if finding.mend else f"ok     {finding.text}")
    if any(finding.mend for finding in findings):
        raise typer.Exit(1)


@commands.command()
def hook(
    carry: Carry = False,
    redact: Redact = False,
    background: Annotated[bool, typer.Option(BACKGROUND, help="The host does not wait: log calls in batches.")] = False,
    store: ProjectStore = None,
) -> None:
    """Handle the Claude Code or Codex event on standard input. `install` sets a host up to call this."""
    from memstore.integrations.hooks.run import run

    raise typer.Exit(run(_options_of(carry, redact, store).spelled() + ([BACKGROUND] if background else [])))


def _options_of(carry: bool, redact: bool, store: str | None) -> HookOptions:
    return HookOptions(carry, redact, folder_of(store).resolve() if store else None)


@commands.command()
def mcp(
    session: Annotated[str | None, typer.Option(help="Keep notes to this session, and give its context.")] = None,
    group: Annotated[str | None, typer.Option(envvar="MEMSTORE_GROUP", help="The session's group.")] = None,
    scope: Annotated[
        str | None, typer.Option(help="What the tools see: session, group or store. By default, the narrowest named.")
    ] = None,
    redact: Redact = False,
    store: ProjectStore = None,
) -> None:
    """Serve the memory to an MCP client, on standard input and output."""
    if scope is not None:
        check_choice(scope, "the scope", ("session", "group", "store"))
    from memstore.integrations.mcp import serve

    path: str | Path = store or os.environ.get("MEMSTORE_PATH") or project_store(".")
    if not is_url(path):
        hide_from_git(Path(path).expanduser())
    with Services(path, redact=redact, author="mcp") as services:
        services.upkeep.schedule()
        serve(services, session, group, scope)
