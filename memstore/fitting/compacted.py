"""Lists that hold a provider's own compaction. It may be all that is left of a history, so it is always sent."""

from dataclasses import replace

from memstore.context.assemble import Assembler
from memstore.context.formats.turn import without_thinking
from memstore.context.receipt import Context, Receipt
from memstore.context.request import ContextRequest
from memstore.context.served import COMPACTED
from memstore.context.system import describe_pins, system_part
from memstore.context.view import View
from memstore.model.messages import Json, is_instruction, parse
from memstore.model.records import Note


def compaction_in(message: Json) -> Json | None:
    """As a message of its own. Anthropic ignores one with no content."""
    if message.get("type") == "compaction":
        return message
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    found = [one for one in blocks if isinstance(one, dict) and one.get("type") == "compaction" and one.get("content")]
    return {"role": "assistant", "content": found[-1:]} if found else None


def with_compaction(
    assembler: Assembler, view: View, request: ContextRequest, messages: list[Json], stale: int, pins: list[Note]
) -> Context:
    """The list and the pins, if they fit. A server that compacts by itself would compact anything more again.

    The first `stale` messages were written under other pins, so their thinking is no longer valid.
    """
    settings = assembler.settings_for(assembler.scaled(request, view))
    leading = next((at for at, message in enumerate(messages) if not is_instruction(message)), len(messages))
    opening = replace(request, instructions=[(0, message) for message in messages[:leading]])
    start = system_part(settings, opening, (), describe_pins(pins), may_cut=False)
    history = [without_thinking(one) if at < stale else one for at, one in enumerate(messages[leading:], leading)]
    last, compaction = [(at, found) for at, message in enumerate(history) if (found := compaction_in(message))][-1]
    read = [parse(message) for message in history[last:]]  # the provider ignores what is before it
    tokens = sum(one.tokens(settings.count) for one in read) + settings.count(str(compaction))
    if start.tokens + tokens > settings.budget:
        request = replace(request, tools=[*request.tools, compaction], whole=None, flags=(COMPACTED,))
        made = assembler.serve(request, view)
        at = next(at for at, message in enumerate([*made.messages, compaction]) if not is_instruction(message))
        return replace(made, messages=[*made.messages[:at], compaction, *made.messages[at:]])
    refs = tuple(pin.ref for pin in pins)
    receipt = Receipt(settings.budget, None, start.tokens, 0, tokens, refs, (), 0, (), (), (), (), ())
    text = "\n\n".join(filter(None, [start.text, *(one.text for one in read)]))
    position = request.unchanged_since or 0
    return Context([*start.messages, *history], start.system, text, start.tokens + tokens, position, receipt)
