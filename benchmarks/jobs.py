"""The made-up jobs of tasks.py. Each follows from its seed, keeps its facts in tool results, and scores what was done.

A job's tools are the methods that it lists in `tools`. The model is shown their signatures and docstrings.
"""

import inspect
import json
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec


class Refused(Exception):
    """A call that failed. Its text is the tool's result."""


class Job(ABC):
    request: ClassVar[str]
    tools: ClassVar[tuple[str, ...]]
    most_steps: ClassVar[int]  # about twice what the job needs

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.is_finished = False
        self._parameters = {tool: _parameters_of(getattr(self, tool)) for tool in self.tools}

    def definitions(self) -> list[dict[str, Any]]:
        """The tools, in the form of Chat Completions."""
        _, schemas = msgspec.json.schema_components(self._parameters.values())
        return [
            {
                "type": "function",
                "function": {"name": tool, "description": getattr(self, tool).__doc__, "parameters": schemas[tool]},
            }
            for tool in self.tools
        ]

    def call(self, tool: str, arguments: str) -> str:
        """The result of a call whose arguments are in JSON, or raise `Refused`."""
        if tool not in self.tools:
            raise Refused(f"Error: there is no tool {tool!r}.")
        try:
            given = msgspec.json.decode(arguments or "{}", type=self._parameters[tool])
        except msgspec.DecodeError as error:
            raise Refused(f"Error: bad arguments: {error}") from None
        return str(getattr(self, tool)(**msgspec.structs.asdict(given)))

    @abstractmethod
    def interruption(self) -> str | None:
        """What the user says after the step that was just made, if anything. It binds the agent from then on."""

    @abstractmethod
    def marks(self) -> dict[str, float]:
        """The share that is right of each part of the job. The score is their mean."""

    def _chance(self, subject: str) -> random.Random:
        """The same for a subject whenever it is asked for, so that the order of calls changes no result."""
        return random.Random(f"{self.seed} {subject}")


def _parameters_of(tool: Callable[..., str]) -> type[msgspec.Struct]:
    fields = [(name, parameter.annotation) for name, parameter in inspect.signature(tool).parameters.items()]
    return msgspec.defstruct(tool.__name__, fields, forbid_unknown_fields=True)


def _agreement(wanted: Mapping[str, object], done: Mapping[str, object]) -> float:
    """What is missing, what is wrong and what nobody wanted all count against it."""
    subjects = wanted.keys() | done.keys()
    return sum(wanted.get(subject) == done.get(subject) for subject in subjects) / len(subjects)


_OFFICES = """bergen bilbao bremen cork dundee gdansk geneva ghent graz leeds lille malmo naples ostrava porto riga
split tampere tartu turin utrecht varna""".split()
_DAYS = ("Monday", "Tuesday", "Wednesday")
_FOODS = "celery eggs gluten mustard peanuts sesame shellfish soy walnuts".split()
_ACCEPTANCES = (
    "Count us in. There will be {rooms} of us, and we get there on {day}.",
    "Our train arrives on {day} evening, so please hold {rooms} rooms from that night.",
    "After some back and forth we have settled on sending {rooms} people. They travel on {day}.",
    "We would be glad to come. {day} suits us best for arriving, and the party is {rooms} strong.",
    "Please put us down for {rooms}, checking in on {day}.",
)
_NEW_SIZES = (
    "Our plans have shifted a little: we are now {rooms} in all. The day stays as it was.",
    "Sorry to be a nuisance, but the number I gave you was wrong. It should be {rooms}.",
)
_NEW_DAYS = (
    "The airline has moved our flight, and we now land on {day}. Same people as before.",
    "Could you make that {day} for our arrival? Nothing else changes.",
)
_WITHDRAWALS = (
    "I am afraid that an audit has landed on that very week, so none of us can come after all.",
    "Our travel budget has been frozen. Please take us off the list.",
)
_ALLERGIES = (
    "One of us is allergic to {food}, in case the kitchen asks.",
    "Do warn the caterers that a colleague must not have {food}.",
)
_SMALL_TALK = (
    "I hope that the move to the new floor went smoothly.",
    "It has rained here for 9 days without a break.",
    "Everyone still talks about the dinner last year.",
    "Apologies for the slow answer, as I was away until Thursday.",
    "We have just hired 2 apprentices, so it is lively here.",
    "The agenda looks much better than the last one.",
    "Our quarterly figures went out on Friday, at long last.",
    "Somebody here wants to know whether the talks will be recorded.",
    "Thank you for taking all this on again.",
    "The lift in our building is broken for the third time this year.",
    "I may have a few slides to show, if there is a gap.",
    "Give my regards to the people in accounts.",
)
_INVITATION = """> Dear all,
> This year's planning workshop runs from Thursday to Friday in the second week of June.
> Many of you like to come early and work from here, so you may arrive from Monday on.
> Please tell us how many of you are coming and on which day, and whether anyone has an allergy.
> Everyone gets a room of their own, and we settle the bill centrally.
> Travel is for each office to arrange, under the usual rules."""
_FOOTER = """This message is meant for its addressee alone and may be confidential. If it reached you by mistake, tell
the sender and delete it. Opinions in it are the writer's own. Please think before you print."""


@dataclass(frozen=True)
class Party:
    rooms: int
    day: str


class Workshop(Job):
    """Facts in the prose of mails, some of which later mails take back, and codes that an action returns for later."""

    request = (
        "Please sort out the hotel rooms for the workshop. It is all in the inbox, with the instructions in the oldest "
        "mail. Read every mail before you book, since people change their minds."
    )
    tools = ("list_mail", "read_mail", "book_rooms", "send_mail", "finish")
    most_steps = 140

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        pick = self._chance("plan")
        offices = pick.sample(_OFFICES, 18)
        self.hotel, self.overflow = pick.sample(("Belvedere", "Lindenhof", "Miramar", "Old Mill"), 2)
        self.parties = {office: Party(pick.randint(2, 7), pick.choice(_DAYS)) for office in offices}
        self.allergies = dict(zip(pick.sample(offices, 7), pick.sample(_FOODS, 7), strict=True))
        letters = [("events", self._instructions()), *((office, self._acceptance(office)) for office in offices)]
        for number, office in enumerate(pick.sample(offices, 8)):
            change = self._withdraw(office) if number < 2 else self._amend(office)
            first = [sender for sender, _ in letters].index(office)
            letters.insert(pick.randint(first + 1, len(letters)), (office, change))
        numbers = sorted(pick.sample(range(1000, 9999), len(letters)))
        self.mails = {f"m{number}": letter for number, letter in zip(numbers, letters, strict=True)}
        self.rooms_left = sum(party.rooms for party in self.parties.values()) * 2 // 3
        self._bookings: dict[str, list[tuple[Party, bool]]] = defaultdict(list)  # with whether the hotel was right
        self._codes: dict[str, str] = {}
        self._told: dict[str, list[bool]] = defaultdict(list)  # whether each mail was right
        self._reference = f"WS-{pick.randrange(100, 999)}"
        self._has_asked_for_reference = False
        self._reported: dict[str, str] = {}

    def _instructions(self) -> str:
        return (
            f"Make one booking for each office that is coming, at the {self.hotel}. If it has too few rooms left for "
            f"an office, put that whole office at the {self.overflow}. Bookings cannot be changed or cancelled. Only "
            "when all of them are made, send each of those offices one mail with its confirmation code. Last, report "
            "the allergies of the offices that are coming."
        )

    def _acceptance(self, office: str) -> str:
        pick = self._chance(f"acceptance {office}")
        sentences = [pick.choice(_ACCEPTANCES).format(**vars(self.parties[office]))]
        if office in self.allergies:
            sentences += [pick.choice(_ALLERGIES).format(food=self.allergies[office])]
        return " ".join(sentences)

    def _withdraw(self, office: str) -> str:
        del self.parties[office]
        self.allergies.pop(office, None)
        return self._chance(f"change {office}").choice(_WITHDRAWALS)

    def _amend(self, office: str) -> str:
        pick, old = self._chance(f"change {office}"), self.parties[office]
        resized = replace(old, rooms=old.rooms + pick.choice((-1, 1, 2)))
        moved = replace(old, day=pick.choice([day for day in _DAYS if day != old.day]))
        self.parties[office], wordings = pick.choice(((resized, _NEW_SIZES), (moved, _NEW_DAYS)))
        return pick.choice(wordings).format(**vars(self.parties[office]))

    def list_mail(self) -> str:
        """The inbox, oldest first."""
        return "\n".join(f"{id}  {sender}@example.org  Re: Workshop" for id, (sender, _) in self.mails.items())

    def read_mail(self, id: str) -> str:
        """One mail, as it was received."""
        if id not in self.mails:
            raise Refused(f"Error: there is no mail {id!r}.")
        (sender, point), pick = self.mails[id], self._chance(id)
        hops = "".join(
            f"Received: from mx{pick.randrange(40)}.example.org with ESMTPS id {pick.randbytes(8).hex()}\n"
            for _ in range(4)
        )
        talk = pick.sample(_SMALL_TALK, 4)
        talk.insert(pick.randint(1, 3), point)
        return (
            f"{hops}DKIM-Signature: v=1; a=rsa-sha256; d=example.org; b={pick.randbytes(64).hex()}\n"
            f"From: {sender}@example.org\nTo: desk@example.org\nSubject: Re: Workshop\n\n"
            f"Hello,\n\n{' '.join(talk[:3])}\n\n{' '.join(talk[3:])}\n\nBest wishes,\nThe {sender.title()} office\n\n"
            f"{_INVITATION}\n\n{_FOOTER}"
        )

    def book_rooms(self, office: str, hotel: str, rooms: int, arrival_day: str) -> str:
        """Book and pay for an office's rooms. The office is named by its town, and the day as in "Monday"."""
        office, is_first_choice = office.lower(), self.hotel.lower() in hotel.lower()
        if office not in _OFFICES or rooms < 1 or not (is_first_choice or self.overflow.lower() in hotel.lower()):
            raise Refused(json.dumps({"status": "rejected", "reason": "unknown office or hotel, or no rooms"}))
        has_room = rooms <= self.rooms_left
        if is_first_choice and not has_room:
            raise Refused(json.dumps({"status": "rejected", "reason": f"only {self.rooms_left} rooms are left"}))
        self.rooms_left -= rooms * is_first_choice
        self._bookings[office].append((Party(rooms, arrival_day.title()), is_first_choice == has_room))
        pick = self._chance(f"booking {office} {len(self._bookings[office])}")
        self._codes[office] = "".join(pick.choices("ACDEFHJKLMNPRTUVWXY34679", k=6))
        terms = {"check_in": "15:00", "check_out": "11:00", "breakfast": True, "refundable": False}
        booking = {"terms": terms, "confirmation": self._codes[office], "total_eur": rooms * pick.randrange(240, 480)}
        return json.dumps({"request_id": pick.randbytes(16).hex(), "status": "confirmed", "booking": booking})

    def send_mail(self, to: str, text: str) -> str:
        """Send a mail to one address."""
        office = to.lower().partition("@")[0]
        has_code = office in self._codes and self._codes[office] in text
        has_reference = self._reference in text or not self._has_asked_for_reference
        self._told[office].append(has_code and has_reference)
        return f"250 2.0.0 OK: queued as {self._chance(to + text).randbytes(6).hex().upper()}"

    def finish(self, allergies: dict[str, str]) -> str:
        """End the job. `allergies` gives the food, in one word, for the town of each office that has an allergy."""
        self.is_finished = True
        self._reported = {office.lower(): food.lower() for office, food in allergies.items()}
        return "Received."

    def interruption(self) -> str | None:
        if len(self._bookings) < 3 or self._has_asked_for_reference:
            return None
        self._has_asked_for_reference = True
        return f"When you get to writing to the offices, quote our reference {self._reference} in each mail."

    def marks(self) -> dict[str, float]:
        return {
            "bookings": _agreement({office: [(party, True)] for office, party in self.parties.items()}, self._bookings),
            "mails": _agreement({office: [True] for office in self.parties}, self._told),
            "report": _agreement(self.allergies, self._reported),
        }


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
        return {"hosts": _agreement(wanted, self._actions), "report": _agreement(self.problems, self._reported)}


JOBS: dict[str, type[Job]] = {"workshop": Workshop, "rollout": Rollout}
