"""How close a session's scaled count comes to the bill, on transcripts that have usage.

Each call is predicted as the proxy would, from the bills before it. A transcript lacks the tools and the instructions,
so their count is taken from its first bill, and again after each compaction by the host.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from workload import print_table

import memstore
from memstore.context.calibration import Meter, scale_of

_CALLS = """
with replies as (
  select session, ts, sum(tokens) over (partition by session order by position) - tokens as before,
    role = 'assistant' and lag(role, 1, '') over (partition by session order by position) != 'assistant' as opens
  from events where not retracted)
select c.session, c.model, c.input_tokens as billed, r.before::bigint as counted
from model_calls c asof join (from replies where opens) r on c.session = r.session and c.ts >= r.ts
where c.input_tokens > 0 order by c.session, c.position
"""


def errors_of(calls: list[tuple[str, int, int]]) -> Iterator[float]:
    """For each call after the third, how far its count was from its bill."""
    meter, stored, fixed, last = Meter(), None, 0, (0, 0)
    for number, (model, billed, counted) in enumerate(calls):
        scale = scale_of(stored, model)
        if not number or billed < last[0] / 2:
            fixed = int(billed / scale.ratio) - counted
        elif counted == last[1]:
            continue  # a side request, which the transcript does not show
        elif number >= 3:
            yield abs((fixed + counted) * scale.ratio / billed - 1)
        meter.counted, last = fixed + counted, (billed, counted)
        meter.add(model, billed, is_all_counted=True)
        stored = str(meter.next_scale(scale))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", nargs="+", type=Path)
    sessions: dict[str, list[tuple[str, int, int]]] = {}
    with tempfile.TemporaryDirectory() as folder, memstore.open(folder, schedule=False, sync=False) as store:
        for path in parser.parse_args().transcripts:
            store.import_file(path)
        for row in store.sql(_CALLS).to_pylist():
            sessions.setdefault(row["session"], []).append((row["model"], row["billed"], row["counted"]))
    errors = {name: found for name, calls in sessions.items() if (found := [*errors_of(calls)])}
    errors["all"] = [error for found in errors.values() for error in found]
    rows = [
        [name[-40:], str(len(found)), f"{sum(one <= 0.05 for one in found) / len(found):.1%}"]
        for name, found in errors.items()
    ]
    print_table(["Session", "Calls", "Within 5%"], rows)


if __name__ == "__main__":
    main()
