"""Making a context that was served again, from the record of its settings and of the caller's own parts."""

from dataclasses import replace

from memstore.context.renderer import Rendered, Renderer
from memstore.context.request import Request
from memstore.context.served import Served, request_of
from memstore.context.settings import Settings, round_budget
from memstore.context.view import View
from memstore.model.messages import Json, is_instruction
from memstore.model.retractions import Retractions
from memstore.storage.reader import Reader


def replay_served(reader: Reader, settings: Settings, group: str | None, served: Served, upto: int) -> Rendered | None:
    """The context at a position under what was served, or None if the caller's parts of that are forgotten."""
    if (request := request_of(reader, settings.session, served)) is None:
        return None
    view, settings = View(settings.session, group, settings.zone), replace(settings, is_named=served.is_named)
    view.stop_at(upto)
    active = view.notes(reader := view.refresh(reader), settings.confined, settings.is_named)
    if served.is_whole:
        renderer = Renderer(settings, group, folds=not reader.fold_position(settings.session, settings.key, upto))
        renderer.advance(reader, view, active)
        whole = replace(request, whole=_callers_list(reader, settings.session, request, upto))
        # The list may have taken any budget that rounds down to this one.
        if rendered := renderer.render(whole, round_budget(settings.budget + 1, up=True) - 1):
            return rendered
    renderer = Renderer(settings, group)
    renderer.advance(reader, view, active)
    return renderer.render(request) or renderer.render_unrecorded(reader, view, request)


def _callers_list(reader: Reader, session: str, request: Request, upto: int) -> list[Json]:
    retracted = Retractions(reader.retractions(session, 0, upto))
    listed = [
        (event.position, message)
        for event in reader.scan(session, 0, upto)
        if not retracted.cover(event.position, event.position)
        and isinstance(message := event.message, dict)
        and not is_instruction(message)
    ]
    return [message for _, message in sorted([*listed, *(request.instructions or ())], key=lambda one: one[0])]
