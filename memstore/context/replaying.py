"""Making a context that was served again, from the record of its settings and of the caller's own parts."""

from collections.abc import Iterable
from dataclasses import replace

from memstore.context.renderer import Rendered, Renderer
from memstore.context.request import CallersParts
from memstore.context.served import Served, request_of
from memstore.context.settings import Settings, round_budget
from memstore.context.view import View
from memstore.model.messages import Json, is_instruction
from memstore.model.records import Event
from memstore.storage.reader import Reader


def replay_served(reader: Reader, settings: Settings, group: str | None, served: Served, upto: int) -> Rendered | None:
    """The context at a position under what was served, or None if the caller's parts of that are forgotten."""
    if (request := request_of(reader, settings.session, served)) is None:
        return None
    with View(settings.session, group, settings.zone).stopped_at(upto) as view:
        reader = view.refresh(reader)
    active, settings = view.notes(reader, settings.confined), replace(settings, is_named=view.is_named)
    if served.is_whole:
        renderer = Renderer(settings, group, folds=not reader.fold_position(settings.session, settings.key, upto))
        renderer.advance(reader, view, active)
        whole = replace(request, whole=_callers_list(active.keep(view.scan(reader, 0)), request))
        # The list may have taken any budget that rounds down to this one.
        if rendered := renderer.render(whole, round_budget(settings.budget + 1, up=True) - 1):
            return rendered
    renderer = Renderer(settings, group)
    renderer.advance(reader, view, active)
    return renderer.render(request) or renderer.render_unrecorded(reader, view, request)


def _callers_list(events: Iterable[Event], request: CallersParts) -> list[Json]:
    listed = [
        (event.position, message)
        for event in events
        if isinstance(message := event.message, dict) and not is_instruction(message)
    ]
    return [message for _, message in sorted([*listed, *(request.instructions or ())], key=lambda one: one[0])]
