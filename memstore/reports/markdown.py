"""The report as Markdown. Whatever a user, an agent or a tool wrote stays text in it."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from memstore.model.text import one_line
from memstore.model.times import span, stamp, to_micros
from memstore.prices import dollars
from memstore.reports.control import LEAST_SESSIONS, ComparedMeasure, Comparison, Mean
from memstore.reports.report import ModelSpend, Report, SessionReport
from memstore.reports.work import Asked

# What would be markup within a line, in CommonMark or on GitHub, which also makes links of bare addresses.
_MARKUP = re.compile(r"[\\`*\[<|~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|:(?=//)|(?<=www)\.|#(?=#*$)")
_OPEN_LABELS = {
    "todo": "On its to-do list",
    "failure": "Failed",
    "next_step": "Next step",
    "question": "Question",
    "proposal": "Proposed pin",
}
_MOST_OPEN, _TITLE_IN_TABLE = 8, 60
_LONGEST_CHOSEN_NAME = 24  # a longer one is most likely an id, as the hosts' and the proxy's are
_VERDICTS = {
    "higher": "Higher with memory",
    "lower": "Lower with memory",
    "unclear": "No clear difference",
    "too_few": "Too few to tell",
}


def escaped(text: str) -> str:
    """For a place that is not the start of a line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """With padded cells, so that it reads in a terminal too."""
    lines = [columns, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def render_report(report: Report) -> str:
    zone = ZoneInfo(report.timezone)
    parts = [_heading(report, zone), *_totals(report)]
    parts += _comparison(report.control) if report.control else ()
    families = _with_sub_agents(report.sessions)
    parts += ["## Sessions", _overview(families, zone)] if len(families) > 1 else []
    for session, *agents in families:
        parts += _session(session, zone, report.group)
        parts += (part for agent in agents for part in _session(agent, zone, agent.group, "### Sub-agent:"))
    return "\n\n".join(parts)


def _with_sub_agents(sessions: Sequence[SessionReport]) -> list[list[SessionReport]]:
    """A host's sub-agent is named after its session, and a slash."""
    names, families = {one.name for one in sessions}, dict[str, list[SessionReport]]()
    for session in sessions:
        parent, mark, _ = session.name.partition("/agent-")
        families.setdefault(parent if mark and parent in names else session.name, []).insert(0, session)
    return [sorted(family, key=lambda one: one.name != name) for name, family in families.items()]


def _overview(families: Sequence[Sequence[SessionReport]], zone: ZoneInfo) -> str:
    rows = []
    for family in families:
        session, known = family[0], [one.cost for one in family if one.cost is not None]
        cost = dollars(sum(known) if known else None)
        cost += " or more" if known and any(one.unpriced_calls for one in family) else ""
        cost += f" with {counted(len(family) - 1, 'sub-agent')}" if family[1:] else ""
        state = ["Answered" if asked.is_answered else "No final reply" for asked in session.requests[-1:]]
        state += [f"{len(session.open):,} open"] if session.open else []
        active = stamp(to_micros(session.end_ts), zone) if session.end_ts else ""
        is_chosen = len(session.name) <= _LONGEST_CHOSEN_NAME
        title = f"{session.name}: {session.title}" if session.title and is_chosen else session.title or session.name
        title = escaped(one_line(title, _TITLE_IN_TABLE))
        rows.append((title, active, ", ".join(state), cost, _scores(session)))
    columns = ("Session", "Last active", "Last request", "Cost", "Scores")
    shown = len(columns) if any(row[-1] for row in rows) else -1
    return table(columns[:shown], [row[:shown] for row in rows])


def _scores(session: SessionReport) -> str:
    return ", ".join(f"{escaped(name)} {value:g}" for name, value in session.scores.items())


def _heading(report: Report, zone: ZoneInfo) -> str:
    def moment(ts: datetime) -> str:
        return stamp(to_micros(ts), zone).removesuffix(" 00:00")

    limits = [
        f"the group {escaped(report.group)}" if report.group else "",
        f"from {moment(report.since)}" if report.since else "",
        f"before {moment(report.until)}" if report.until else "",
    ]
    return ", ".join(["# What the agents did", *filter(None, limits)])


def _totals(report: Report) -> Iterator[str]:
    if not (report.session_count or report.calls):
        yield "No session was active."
        return
    sessions = counted(report.session_count, "session")
    cost = _cost(report.cost, report.calls, report.unpriced_calls)
    if report.cost is not None and (unbilled := sum(not one.calls for one in report.sessions)):
        cost += f", without {counted(unbilled, 'session')} that logged no usage"
    yield f"{sessions}. Cost: {cost}. Times are in {report.timezone}."
    if report.models:
        columns = ("Model", "For", "Calls", "Input tokens", "Cached", "Output tokens", "Cost")
        yield table(columns, map(_model_row, report.models))
    if report.unpriced_calls:
        yield "A model's price can be set under `[prices]` in the store's `settings.toml`."


def _model_row(spend: ModelSpend) -> tuple[str, ...]:
    cached = spend.cached_tokens / max(1, spend.input_tokens)
    counts = f"{spend.calls:,}", f"{spend.input_tokens:,}", f"{cached:.0%}", f"{spend.output_tokens:,}"
    return escaped(spend.model), escaped(spend.purpose), *counts, dollars(spend.cost)


def _cost(cost: float | None, calls: int, unpriced: int) -> str:
    if not calls:
        return "unknown, since no usage was logged"
    if cost is None:
        return f"unknown, for {counted(calls, 'model call')} with no known price"
    if unpriced:
        return f"{dollars(cost)} for {counted(calls - unpriced, 'model call')}, and unknown for {unpriced:,} more"
    return f"{dollars(cost)} for {counted(calls, 'model call')}"


def _comparison(comparison: Comparison) -> Iterator[str]:
    memory, control = comparison.memory, comparison.control
    exception = f" until {control.folded:,} of them had to be folded" if control.folded else ""
    yield "## With memory and without"
    yield (
        f"{counted(memory.sessions, 'session')} had memory, of which {memory.folded:,} grew long enough to be folded."
        f" {counted(control.sessions, 'session')} ran in the control, with the whole history{exception}."
        f" Requests that overflowed and were sent again shorter: {memory.overflows:,} with memory,"
        f" {control.overflows:,} in the control."
    )
    yield table(("For each session", "With memory", "Control", "Difference", "Verdict"), map(_row, comparison.measures))
    note = "Each figure is a mean, with its 95% interval. A session includes its sub-agents and forks."
    if any(one.verdict == "too_few" for one in comparison.measures):
        note += f" With under {LEAST_SESSIONS} sessions on a side, there are too few to tell."
    yield note


def _row(measured: ComparedMeasure) -> tuple[str, ...]:
    is_cost = measured.name == "cost" and not measured.is_score
    name = f"Score: {escaped(measured.name)}" if measured.is_score else measured.name.replace("_", " ").capitalize()
    shown: Callable[[float], str] = dollars if is_cost else _figure

    def interval(mean: Mean) -> str:
        if mean.mean is None:
            return "unknown"
        bounds = "" if mean.low is None or mean.high is None else f" ({shown(mean.low)} to {shown(mean.high)})"
        return shown(mean.mean) + bounds

    sides = (f"{interval(side)}, n={side.sessions:,}" for side in (measured.memory, measured.control))
    return name, *sides, interval(measured.difference), _VERDICTS[measured.verdict]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value + 0:.3g}"


def _session(session: SessionReport, zone: ZoneInfo, group: str | None, heading: str = "##") -> Iterator[str]:
    yield f"{heading} {escaped(session.title or session.name)}"
    about = [f"Session {escaped(session.name)}"]
    about += [f"in the group {escaped(session.group)}"] if session.group not in (None, group, session.name) else []
    about += [f"a fork of {escaped(session.parent)}"] if session.parent else []
    if session.start_ts and session.end_ts:
        about.append(span(to_micros(session.start_ts), to_micros(session.end_ts), zone))
    scores, cost = _scores(session), _cost(session.cost, session.calls, session.unpriced_calls)
    yield f"{', '.join(about)}. Cost: {cost}." + (f" Scores: {scores}." if scores else "")
    lines = []
    for asked, following in itertools.zip_longest(session.requests, session.requests[1:]):
        is_before_gap = bool(session.more_requests) and asked is session.requests[0]
        shares_reply = following and asked.is_answered and following.outcome_ref == asked.outcome_ref
        lines.append(f"- **Request:** {escaped(asked.request) or 'None was logged.'}")
        lines += [] if shares_reply else [f"  - **Outcome:** {_outcome(asked)}"]
        if is_before_gap:
            lines.append(f"- At least {counted(session.more_requests, 'more request')}, and then:")
    if session.open:
        lines.append("- **Open:**")
        lines += (f"  - {_OPEN_LABELS[one.kind]}: {escaped(one.text)}" for one in session.open[:_MOST_OPEN])
        lines += [f"  - And {len(session.open) - _MOST_OPEN:,} more"] if session.open[_MOST_OPEN:] else []
    if lines:
        yield "\n".join(lines)


def _outcome(asked: Asked) -> str:
    said = escaped(asked.outcome or "")
    return said if asked.is_answered else "No final reply." + (f" Last from the agent: {said}" if said else "")
