import itertools
from types import SimpleNamespace

from memstore.compactors.digest import Digest
from memstore.context.memory import history
from memstore.context.past import Piece


def test_no_stretch_of_history_is_listed_twice():
    for days, hours, chunks, slots in itertools.product((1, 2, 3), (1, 2, 3, 7), (1, 2, 5), range(1, 20)):
        positions, parts = itertools.count(1), {}

        def made(tier, sources, positions=positions, parts=parts):
            at = next(positions)
            first, last = (sources[0].first, sources[-1].last) if sources else (at, at)
            parts[f"{tier}{at}"] = sources
            return Piece(tier, first, last, first, last, Digest(), SimpleNamespace(ref=f"{tier}{at}"))

        def sources(piece, most, parts=parts):
            return len(parts[piece.ref]), parts[piece.ref][-most:]

        root = made(
            "session",
            [
                made("daily", [made("hourly", [made("chunk", []) for _ in range(chunks)]) for _ in range(hours)])
                for _ in range(days)
            ],
        )
        chosen = history.choose([root], slots * history._TOKENS_A_PIECE, sources)

        spans = [(piece.first, piece.last) for piece in chosen]
        assert len(set(spans)) == len(spans) <= slots, (days, hours, chunks, slots)
        for at in (int(ref.removeprefix("chunk")) for ref in parts if ref.startswith("chunk")):
            assert any(start <= at <= end for start, end in spans)
