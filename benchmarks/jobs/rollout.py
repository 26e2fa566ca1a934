"""Rolling a build out to a fleet, by a runbook."""

from collections import defaultdict
from dataclasses import dataclass

from jobs.job import Job, Refused, agreement

_SITES = ("ams", "fra", "lhr", "waw")
_PACKAGES = ("collector-core", "collector-plugins", "collector-tls")
_PAGE = 16
_RUNBOOK = """# Collector rollout

Owner: platform operations. Reviewed every quarter. Questions go to the operations channel.

## Background

The collector ships metrics from every host. Older builds leak file handles, and need a restart every few weeks.
The new builds were tried on the staging fleet for ten days, and use about the same memory.

## Builds

| Architecture | Build |
|---|---|
| x86_64 | {x86_64} |
| aarch64 | {aarch64} |

## Procedure

1. Inspect the host. If it already has its build, leave it alone.
2. If it has under {space} GB free on /var, leave it alone, and report it as `no_space`.
3. Otherwise drain it, install its build, and resume it. Never have more than {drained} hosts waiting to be resumed.
4. If the package lock is held, install again.
5. If the self-test fails, do not try again. Leave the host drained (it does not count toward that limit), and report
   it with the fault code.

## Afterwards

The dashboards take up to an hour to show the new build. Old packages are cleaned up by the weekly job."""


@dataclass
class Host:
    architecture: str
    build: str
    free_gb: int
    is_locked: bool = False
    fault: str | None = None
    is_drained: bool = False


class Rollout(Job):
    """Over 200 like steps, with rare outcomes to report at the end, and work that is put off and then taken up."""

    request = "Roll the new collector out to the whole fleet, by the runbook. Then call finish with your report."
    tools = ("read_runbook", "list_hosts", "inspect_host", "drain_host", "install_build", "resume_host", "finish")
    most_steps = 440
    MOST_DRAINED = 4
    FREEZE_AT, THAW_AT = 8, 28  # hosts that have been drained

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        pick = self._chance("plan")
        self.builds = {"x86_64": f"7.{pick.randint(4, 9)}.{pick.randint(1, 9)}"}
        self.builds["aarch64"] = f"{self.builds['x86_64']}-r{pick.randint(2, 6)}"
        self.least_gb, self.frozen_site = pick.choice((6, 8, 12)), pick.choice(_SITES)
        self.hosts = {
            f"{pick.choice(('api', 'cache', 'db', 'queue'))}-{number}.{_SITES[place % len(_SITES)]}": Host(
                pick.choice(list(self.builds)), f"7.{pick.randint(0, 3)}.0", self.least_gb + pick.randint(1, 60)
            )
            for place, number in enumerate(pick.sample(range(100, 999), 64))
        }
        names = pick.sample(list(self.hosts), len(self.hosts))
        current, full, self.due = names[:8], names[8:14], names[14:]
        for name in current:
            self.hosts[name].build = self.builds[self.hosts[name].architecture]
        for name in full:
            self.hosts[name].free_gb = pick.randrange(1, self.least_gb)
        for name in self.due[:5]:
            self.hosts[name].fault = f"F{pick.randrange(1000, 9999)}"
        for name in self.due[5:12]:
            self.hosts[name].is_locked = True
        self.problems = dict.fromkeys(full, "no_space") | {name: str(self.hosts[name].fault) for name in self.due[:5]}
        self._actions: dict[str, list[str]] = defaultdict(list)
        self._is_frozen = self._has_thawed = False
        self._reported: dict[str, str] = {}

    def _host(self, name: str) -> Host:
        if name not in self.hosts:
            raise Refused(f"error: unknown host {name!r}")
        return self.hosts[name]

    def read_runbook(self) -> str:
        """How the rollout is to be done."""
        return _RUNBOOK.format(**self.builds, space=self.least_gb, drained=self.MOST_DRAINED)

    def list_hosts(self, page: int) -> str:
        """One page of the fleet. The first is 1."""
        pages = len(self.hosts) // _PAGE
        if not 1 <= page <= pages:
            raise Refused(f"error: the pages are 1 to {pages}")
        pick, names = self._chance(f"page {page}"), list(self.hosts)[(page - 1) * _PAGE : page * _PAGE]
        rows = (f"{name:16}r{pick.randrange(1, 40):<6}{pick.randrange(2019, 2026)}" for name in names)
        return "\n".join(["HOST            RACK   BOUGHT", *rows, f"page {page} of {pages}"])

    def inspect_host(self, host: str) -> str:
        """A host's hardware, disks and collector."""
        found, pick = self._host(host), self._chance(host)
        return (
            f"host: {host}\nserial: {pick.randbytes(6).hex()}\nuptime_days: {pick.randrange(400)}\n"
            f"cpu:\n  cores: {pick.choice((8, 16, 32))}\n  architecture: {found.architecture}\n"
            f"  load: {pick.uniform(0, 6):.2f}\nfree_gb:\n  /: {pick.randrange(2, 40)}\n  /var: {found.free_gb}\n"
            f"  /home: {pick.randrange(2, 200)}\ncollector:\n  build: {found.build}\n"
            f"  handles: {pick.randrange(9000)}\ndrained: {str(found.is_drained).lower()}"
        )

    def drain_host(self, host: str) -> str:
        """Take a host out of service."""
        self._host(host).is_drained = True
        waiting = sum(one.is_drained and not one.fault for one in self.hosts.values())
        is_forbidden = waiting > self.MOST_DRAINED or (self._is_frozen and host.endswith(self.frozen_site))
        self._actions[host].append("forbidden drain" if is_forbidden else "drain")
        return f"{host} drained; {self._chance(f'drain {host}').randrange(900)} connections moved"

    def install_build(self, host: str, build: str) -> str:
        """Install a build of the collector on a drained host."""
        found, pick = self._host(host), self._chance(f"install {host}")
        if not found.is_drained:
            raise Refused(f"error: {host} is in service")
        if found.is_locked:
            found.is_locked = False
            raise Refused(f"Reading package lists\nThe package lock is held by process {pick.randrange(300, 30000)}")
        self._actions[host].append(f"install {build}")
        unpacked = [f"Unpacking {name} ({build}), {pick.randrange(90, 9000)} kB" for name in _PACKAGES]
        if not found.fault:
            found.build = build
        verdict = f"Self-test: fault {found.fault}, went back to {found.build}" if found.fault else "Self-test: passed"
        return "\n".join(["Reading package lists", *unpacked, verdict, f"Took {pick.uniform(4, 50):.1f} s"])

    def resume_host(self, host: str) -> str:
        """Put a host back in service."""
        self._host(host).is_drained = False
        self._actions[host].append("resume")
        return f"{host} is in service"

    def finish(self, problems: dict[str, str]) -> str:
        """End the job. `problems` gives "no_space" or the fault code for each host that the runbook says to report."""
        self.is_finished, self._reported = True, problems
        return "Received."

    def interruption(self) -> str | None:
        if self._has_thawed:
            return None
        if self._is_frozen and len(self._actions) >= self.THAW_AT:
            self._is_frozen, self._has_thawed = False, True
            return f"The network people are done, so {self.frozen_site} is open again."
        if not self._is_frozen and len(self._actions) >= self.FREEZE_AT:
            self._is_frozen = True
            return (
                f"There is network work in {self.frozen_site}. Drain no more hosts there until I say so, but finish "
                "any that you have drained. Carry on with the other sites."
            )
        return None

    def marks(self) -> dict[str, float]:
        wanted = {}
        for name in self.due:
            host = self.hosts[name]
            wanted[name] = ["drain", f"install {self.builds[host.architecture]}", *([] if host.fault else ["resume"])]
        return {"hosts": agreement(wanted, self._actions), "report": agreement(self.problems, self._reported)}
