"""The default summariser: what was asked and how it came out, the record of the work, and the files that it changed."""

from memstore.model.text import one_line, short_path
from memstore.model.tokens import count_again
from memstore.reading.digest import Digest
from memstore.reading.ledger import count_line
from memstore.reading.passages import PRINTED
from memstore.reading.requests import Request
from memstore.reading.story import FLOOR, Story

TIER_TOKENS = {"chunk": 550, "hourly": 1550, "daily": 1720, "session": 1800}

_TOKENS_A_FILE = 200  # of the whole summary, for each changed file that it names
_TOKENS_A_REQUEST = 300  # the same, for each request that it opens with
_TOKENS_A_KIND = 600  # and for each kind of step that it counts


def summarize(digest: Digest, most: int) -> str:
    """At most `most` tokens. Empty if nothing fits."""
    opening, ending = _opening(digest, most), _changed_files(digest, most)
    ending = [*filter(None, [count_line(digest.deeds, 1 + most // _TOKENS_A_KIND)]), *ending]
    if (room := most - sum(count_again(line) + 1 for line in (*opening, *ending))) < 0:
        opening, ending, room = [], [], most
    told = "\n".join(opening)
    pool = [passage for passage in digest.pool() if passage.speaker in PRINTED or passage.text not in told]
    standing = digest.standing(pool, is_brief=True)
    story = Story(pool, standing, (), [told], count_again)
    story.account_for(digest.deeds, standing)
    story.choose(room, bar=2 * FLOOR)  # it is not filled up with routine lines
    return "\n".join([*opening, *story.lines(room), *ending])


def _opening(digest: Digest, most: int) -> list[str]:
    """The first request, the current one, and the latest others."""
    progress = digest.progress
    wanted = [*progress.requests[:1], *filter(None, [progress.task]), *reversed(progress.requests)]
    shown = list({request.asked: request for request in wanted}.values())[: 1 + most // _TOKENS_A_REQUEST]
    lines = [_outcome_line(request) for request in sorted(shown, key=lambda request: request.asked)]
    return lines + [f"[+{left} more requests]" for left in [len(progress.requests) - len(shown)] if left]


def _outcome_line(request: Request) -> str:
    reply = request.reply
    outcome = f"answered at e{reply.position}: {one_line(reply.text, 160)}" if reply else "not answered by then"
    return f"e{request.asked.position} asked: {request.asked.text} → {outcome}"


def _changed_files(digest: Digest, most: int) -> list[str]:
    changed = [path for path, use in digest.files.items() if use.changes]
    changed.sort(key=lambda path: -digest.files[path].changes)
    named = [short_path(path) for path in changed[: 1 + most // _TOKENS_A_FILE]]
    others = f" and {len(changed) - len(named)} more" if len(changed) > len(named) else ""
    return [f"Changed: {', '.join(named)}{others}"] if named else []
