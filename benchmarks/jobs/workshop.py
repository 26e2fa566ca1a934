"""Booking hotel rooms from an inbox."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace

from jobs.job import Job, Refused, agreement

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
            "bookings": agreement({office: [(party, True)] for office, party in self.parties.items()}, self._bookings),
            "mails": agreement({office: [True] for office in self.parties}, self._told),
            "report": agreement(self.allergies, self._reported),
        }
