"""Making a context that was served again, from the record of its settings and of the caller's own parts."""

from dataclasses import replace

from memstore.context.renderer import Rendered, Renderer
from memstore.context.request import CallersParts
from memstore.context.served import Served
from memstore.context.settings import Settings, round_budget
from memstore.context.view import View
from memstore.model.messages import OPENAI, Json, is_instruction, parse
from memstore.storage.reader import Reader


def replay_served(
    reader: Reader, settings: Settings, group: str | None, served: Served, request: CallersParts, upto: int
) -> Rendered:
    """The context at a position, under what was served."""
    with View(settings.session, group, settings.zone).stopped_at(upto) as view:
        reader = view.refresh(reader)
    active, settings = view.notes(reader, settings.confined), replace(settings, is_named=view.is_named)
    if served.is_whole:
        renderer = Renderer(settings, group, folds=not reader.fold_position(settings.session, settings.key, upto))
        renderer.advance(reader, view, active)
        whole = replace(request, whole=callers_list(reader, settings, group, request, upto))
        # The list may have taken any budget that rounds down to this one.
        if rendered := renderer.render(whole, round_budget(settings.budget + 1, up=True) - 1):
            return rendered
    renderer = Renderer(settings, group)
    renderer.advance(reader, view, active)
    return renderer.render(request) or renderer.render_unrecorded(reader, view, request)


def callers_list(reader: Reader, settings: Settings, group: str | None, request: CallersParts, upto: int) -> list[Json]:
    """The events that stood at a position, with the caller's instructions in their places."""
    with View(settings.session, group, settings.zone).stopped_at(upto) as view:
        reader = view.refresh(reader)
    listed = [
        (event.position, message)
        for event in view.notes(reader, settings.confined).keep(view.scan(reader, 0))
        if isinstance(message := event.message, dict) and not is_instruction(message)
    ]
    return [message for _, message in sorted([*listed, *(request.instructions or ())], key=lambda one: one[0])]


def in_format(request: CallersParts, format: str) -> CallersParts:
    """The instructions as one text, where a format has its system prompt. The tools stay as they are."""
    if request.instructions is None:
        return request
    items = [{"role": "system", "content": request.system or ""}, *(item for _, item in request.instructions)]
    text = "\n\n".join(filter(None, (parse(item).content for item in items)))
    tools = [*request.tools, *(item for item in items[1:] if not parse(item).content)]
    if format == OPENAI and text:
        return CallersParts(tools, [(0, {"role": "system", "content": text})], None, request.adds_logged)
    return CallersParts(tools, [], text or None, request.adds_logged)
