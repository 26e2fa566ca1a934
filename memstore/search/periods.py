"""Reading a phrase of time in a query, such as "yesterday", as a window in the store's zone."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from memstore.model.times import HOUR, MINUTE, local, to_micros
from memstore.search.terms import is_vague
from memstore.storage.reader import END

Days = tuple[date, date]  # the first day, and the day after the last

_MONTHS = "january february march april may june july august september october november december".split()
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()
_MONTH = f"(?P<month>{'|'.join(_MONTHS)}|(?:{'|'.join(name[:3] for name in _MONTHS)}|sept)\\.?)"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_COUNT = f"(?P<count>\\d{{1,3}}|an?|{'|'.join(_NUMBERS)})"
_NO_UNIT = r"(?! ?(?:%|(?:[kmg]i?b|ms|s|(?:milli)?sec(?:ond)?s?|{})\b))".format(
    "(?:minute|byte|char|character|token|word|line|row|record|file|request|step|iteration|run|test|case|time)s"
)
_ONE_DAY = timedelta(days=1)


class Period(NamedTuple):
    since: int
    until: int  # not included
    rest: str  # the query without the phrase; empty if that says nothing
    named: str  # the phrases that name a date outright, which the answer may hold too

    @property
    def topic(self) -> str:
        """The words to look for."""
        return f"{self.rest} {self.named}".strip()


def _month(year: int, month: int) -> Days:
    first, following = divmod(year * 12 + month - 1, 12), divmod(year * 12 + month, 12)
    return date(first[0], first[1] + 1, 1), date(following[0], following[1] + 1, 1)


def _around(today: date, unit: str, back: int) -> Days:
    """The calendar day, week, month or year that is `back` before today's."""
    if unit == "month":
        return _month(today.year, today.month - back)
    if unit == "year":
        return date(today.year - back, 1, 1), date(today.year - back + 1, 1, 1)
    days = 7 if unit == "week" else 1
    first = today - timedelta(days=back * days + today.weekday() * (unit == "week"))
    return first, first + timedelta(days=days)


def _count(match: re.Match[str]) -> int:
    word = match["count"] or "a"
    return int(word) if word.isdecimal() else _NUMBERS.index(word) + 1 if word in _NUMBERS else 1


def _named(match: re.Match[str], today: date) -> Days:
    """A day or a month. With no year, it is the latest that has begun."""
    fields = match.groupdict()
    name, day = fields["month"], fields.get("day")
    month = int(name) if name.isdecimal() else [one[:3] for one in _MONTHS].index(name[:3]) + 1
    year = int(fields.get("year") or today.year - ((month, int(day or 1)) > (today.month, today.day)))
    return _around(date(year, month, int(day)), "day", 0) if day else _month(year, month)


def _year(match: re.Match[str], today: date) -> Days:
    return _around(date(int(match["year"]), 1, 1), "year", 0)


def _weekday(match: re.Match[str], today: date) -> Days:
    back = (today.weekday() - _WEEKDAYS.index(match["weekday"])) % 7
    return _around(today, "day", back or 7 * (match["which"] == "last"))


def _weekend(match: re.Match[str], today: date) -> Days:
    monday = _around(today, "week", 0)[0]
    return monday - 2 * _ONE_DAY, monday


def _lately(match: re.Match[str], today: date) -> Days:
    days = {"day": 1, "week": 7, "month": 31, "year": 365}[match["unit"]] * _count(match)
    return today - days * _ONE_DAY, today + _ONE_DAY


_UNIT = "(?P<unit>day|week|month|year)"
_RULES: dict[str, Callable[[re.Match[str], date], Days]] = {
    rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)": _named,
    rf"{_DAY} (?:of )?(?!may (?!\d|and|or|to|in|at|about)\w){_MONTH}(?:,? {_YEAR})?": _named,  # not "2 may fail"
    rf"{_MONTH} {_DAY}(?:,? ?{_YEAR})?": _named,
    rf"{_MONTH},? (?:of )?{_YEAR}": _named,
    rf"(?:in|during|last|(?<=since )) ?(?P<month>{'|'.join(_MONTHS)})": _named,
    rf"(?:in|during|(?<=since )) ?{_YEAR}{_NO_UNIT}": _year,  # not "in 2000 ms"
    "day before yesterday": lambda match, today: _around(today, "day", 2),
    "yesterday|last night": lambda match, today: _around(today, "day", 1),
    "today|tonight|this (?:morning|afternoon|evening)": lambda match, today: _around(today, "day", 0),
    rf"(?:past|the last|last(?= {_COUNT.replace('?P<count>', '?:')} )) (?:{_COUNT} )?{_UNIT}s?(?! of)": _lately,
    rf"{_COUNT} {_UNIT}s? ago": lambda match, today: _around(today, match["unit"], _count(match)),
    "(?:last|over the) weekend": _weekend,
    rf"(?P<which>last|this) {_UNIT}(?! of)": lambda match, today: _around(
        today, match["unit"], match["which"] == "last"
    ),
    rf"(?P<which>last|on|this|(?<=since )) ?(?P<weekday>{'|'.join(_WEEKDAYS)})": _weekday,
}
# A phrase that is joined to more, as in report-2026-03-01.csv or date.today(), is a name and not a time.
_ALONE = r"(?<![\w./-])(?:{})(?![\w(/-]|\.\w)"
_PATTERNS = [(re.compile(_ALONE.format(pattern)), rule) for pattern, rule in _RULES.items()]
_SIDE = re.compile(r"\b(before|after|until) (?:the )?$")
_HOURS = re.compile(_ALONE.format(rf"(?:past|last) (?:{_COUNT} )?(?P<unit>hour|minute)s?"))


# The commonest phrases in German, Spanish, French, Portuguese, Italian, Russian, Chinese, Japanese and Korean.
_TRANSLATIONS = {
    "day before yesterday": "vorgestern|anteayer|avant-hier|anteontem|позавчера|前天|一昨日|그저께",
    "yesterday": "gestern|ayer|ontem|ieri|вчера|昨天|昨日|어제",
    "today": "heute|hoy|aujourd['’]hui|hoje|oggi|сегодня|今天|今日|오늘",
    "last week": "(?:letzte|vorige)n? woche|semana pass?ada|semaine dernière|settimana scorsa|прошлой неделе"
    "|上个?(?:周|星期)|上週|先週|지난 ?주",
    "this week": "dieser? woche|n?esta semana|cette semaine|questa settimana|этой неделе|[这本]周|[這本今]週|이번 ?주",
    "last month": "(?:letzte|vorige)[nr] monat|mes pasado|mês passado|mois dernier|mese scorso|прошлом месяце"
    "|上[个個]月|先月|지난 ?달",
    "this month": "diese[nm] monat|n?este m[eê]s|ce mois-ci|questo mese|этом месяце|[这這][个個]月|今月|이번 ?달",
    "last year": "letzte[sn] jahr|año pasado|ano passado|année dernière|anno scorso|прошлом году|去年|작년",
}
_FOREIGN = [
    (re.compile(rf"(?i)(?<![a-zа-я./-])(?:{phrases})(?![a-zа-я(/-])"), f" {english} ")
    for english, phrases in _TRANSLATIONS.items()
]


def _in_english(query: str) -> str:
    for pattern, english in _FOREIGN:
        query = pattern.sub(english, query)
    return query


def find_period(query: str, now: int, zone: tzinfo, with_sides: bool = False) -> Period | None:
    """The window that covers every phrase in the query. After "since", it runs until now.

    `with_sides` reads "before", "after" and "until" too, for a window outside which nothing is shown.
    """
    query = _in_english(query)
    text, today, windows = query.replace("İ", "I").lower(), local(now, zone).date(), []
    earliest, latest, named = -END, END, []

    def take(match: re.Match[str], since: int, until: int) -> None:
        nonlocal text, query, earliest, latest
        lead = text[max(0, match.start() - 12) : match.start()]
        if not (side := with_sides and _SIDE.search(lead)):
            windows.append((since, max(until, now + 1) if lead.endswith("since ") else until))
        elif side[1] == "after":
            earliest = until
        else:
            latest = since if side[1] == "before" else until
        text, query = (one[: match.start()] + " " * len(match[0]) + one[match.end() :] for one in (text, query))

    for match in list(_HOURS.finditer(text)):
        take(match, now - _count(match) * (HOUR if match["unit"] == "hour" else MINUTE), now + 1)
    for pattern, rule in _PATTERNS:
        for match in list(pattern.finditer(text)):
            try:
                since, until = (to_micros(datetime.combine(day, time(), zone)) for day in rule(match, today))
            except (ValueError, OverflowError):
                continue  # there is no such day
            take(match, since, until)
            if rule in (_named, _year, _weekday):
                named.append(match[0])
    if not windows and (earliest, latest) == (-END, END):
        return None
    rest = "" if is_vague(query) else " ".join(query.split())
    since, until = min((one for one, _ in windows), default=-END), max((one for _, one in windows), default=END)
    since, until = since if earliest == -END else earliest, until if latest == END else latest
    return Period(since, until, rest, " ".join(named)) if since < until else None
