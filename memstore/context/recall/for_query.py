"""A session's context with evidence for a query at its end."""

import functools
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from memstore.context.assemble import Assembler
from memstore.context.recall.accounts import account_of, more_of
from memstore.context.recall.evidence import Evidence, Item, in_view_of
from memstore.context.receipt import Context, lacks_some, present_in
from memstore.context.request import ContextRequest
from memstore.context.settings import LEAST_ROOM
from memstore.context.view import View
from memstore.errors import BudgetTooSmall
from memstore.model.records import Event
from memstore.model.times import read_time
from memstore.search.engine import Search
from memstore.search.periods import find_period
from memstore.search.ranking import rank_turns
from memstore.search.terms import check_query
from memstore.visibility import Visibility

_SLACK = 50  # what a fold keeps back for the system message's framing and its least extract
_STRONG = 0.15  # of the best score
_LATIN_BYTES = 1.3  # for each character of such text, in UTF-8
_LONG = 300  # characters
_AMPLE = 4000  # tokens of evidence


def most_evidence(room: int) -> int:
    """Nearly all of a small room, and three quarters of each token more."""
    return min(room * 9 // 10, room * 3 // 4 + _AMPLE // 6)


def context_for_query(assembler: Assembler, search: Search, request: ContextRequest, query: str) -> Context:
    add_evidence = functools.partial(_with_evidence, assembler, search, request, check_query(query))
    return assembler.serve(request, add_evidence=add_evidence)


def _with_evidence(
    assembler: Assembler, search: Search, request: ContextRequest, query: str, view: View, usual: Context
) -> Context:
    log, session, as_of, receipt = assembler.log, request.session, request.as_of, usual.receipt
    with log.read(session) as reader:
        visible = Visibility.for_recall(reader, session, request.group, assembler.confined, request.recall)
        if not (visible.is_across or lacks_some(receipt)):
            return usual
        # In a shared store, a session's position says nothing of how far the others have come.
        visible = replace(
            visible, upto=reader.last_position() if visible.is_across and as_of is None else usual.position
        )
        events = reader.last_events(session, 0, usual.position, 32)
        is_past = as_of is not None and events and usual.position < reader.watermark(session, visible.group)
    now = (
        read_time(as_of, log.zone) if isinstance(as_of, datetime | str) else events[-1].micros if is_past else log.now()
    )
    kept = receipt.system_tokens + _SLACK + _least_room(events, usual)
    period = find_period(query, now, log.zone)
    ranking = rank_turns(search, query, visible, period)
    spare = receipt.budget - usual.tokens
    most = min(max(spare, receipt.budget - kept), most_evidence(receipt.budget - receipt.system_tokens))
    is_foreign = _is_in_other_script(query, usual)
    found = {word for _, word in ranking.weights}.intersection(ranking.query.words)
    if is_foreign and not period and len(found) * 2 < len(ranking.query.words):
        # Most of its words are nowhere, so the notebook is as likely to have the answer as the few matches are.
        most = min(most, max(spare, receipt.budget // 3))

    account = account_of(log, session, ranking, period, most, assembler.count) if period else ""
    if not (period or ranking.scores) and lacks_some(receipt) and is_foreign:
        account = more_of(log, session, visible, usual, min(spare, most), assembler.count)
    evidence = Evidence(ranking, log, assembler.count, most, visible.is_across, account=account)
    beside = _choose_beside(usual, evidence, min(spare, most), present_in(receipt))
    # The usual start is in the provider's cache, so it stays unless good evidence would be lost.
    least = _STRONG if spare >= min(receipt.budget // 2, _AMPLE) else 0
    wanted = [item for item in _choose_beside(usual, evidence, most, present_in(receipt)) if item.score >= least]
    if all(item in beside for item in wanted) and not (account and evidence.tokens([]) > spare):
        return evidence.append_to(usual, beside, request.format)
    reserved = evidence.tokens(_choose_beside(usual, evidence, most, receipt.pins))
    try:
        shrunk = assembler.preview(replace(request, as_of=usual.position, reserved=reserved), view)
    except BudgetTooSmall:
        shrunk = usual
    items = _choose_beside(shrunk, evidence, receipt.budget - shrunk.tokens, present_in(shrunk.receipt))
    return evidence.append_to(
        replace(shrunk, receipt=replace(shrunk.receipt, budget=receipt.budget)), items, request.format
    )


def _choose_beside(context: Context, evidence: Evidence, room: int, present: Collection[str]) -> list[Item]:
    """A long turn that the notebook quotes whole, such as the task, is not repeated. Short ones cost little."""
    is_in_view = in_view_of(context)
    return evidence.choose(room, present, skip=lambda item: len(item.quote.words) > _LONG and is_in_view(item))


def _is_in_other_script(query: str, usual: Context) -> bool:
    """Then the answer may be there although no word matches."""
    return _is_latin(query) != _is_latin(usual.text)


def _is_latin(text: str) -> bool:
    return len(text.encode(errors="replace")) < len(text) * _LATIN_BYTES


def _least_room(events: list[Event], usual: Context) -> int:
    """Enough that the newest event and the newest user message are cut no more than they would be anyway."""
    newest = [*events[-1:], *[event for event in events if event.role == "user"][-1:]]
    largest = max((event.tokens for event in newest), default=0)
    # An agent in the middle of a task also needs the task, its notes and its last steps.
    is_working = usual.receipt.notes or any(event.calls for event in events)
    most = (usual.receipt.budget - usual.receipt.system_tokens) * 3 // 5
    return max(LEAST_ROOM, most if is_working else min(3 * largest, most))
