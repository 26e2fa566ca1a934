"""Time `log`, `context` and `close` while the summariser waits for a slow model, as ratios to a store with no model."""

import json
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack

import httpx2
import openai
from workload import load_runs, parser, print_table, seconds

import memstore

_TURN = 25  # the stores take turns, so that they meet the same noise


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=800)
    arguments.add_argument("--delay", type=float, default=30, help="the seconds that the model takes to answer")
    arguments.add_argument("--budget", type=int, default=8000)
    options = arguments.parse_args()
    run, asked = load_runs(options.runs)[0], threading.Event()

    def answer(request: httpx2.Request) -> httpx2.Response:
        asked.set()
        time.sleep(options.delay)
        passage = json.loads(json.loads(request.content)["messages"][1]["content"].rpartition("\n")[2])
        claims = [{"kind": "done", "refs": passage["refs"], "text": "Some work was done."}]
        return httpx2.Response(200, json={"choices": [{"message": {"content": json.dumps({"claims": claims})}}]})

    transport = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="none", http_client=transport)
    summarizers = [None, memstore.OpenAISummarizer("slow", client)]
    times: list[dict[str, list[float]]] = [{"log": [], "context": []} for _ in summarizers]
    with ExitStack() as stack:
        stores = [
            memstore.open(stack.enter_context(tempfile.TemporaryDirectory()), sync=False, summarizer=summarizer)
            for summarizer in summarizers
        ]
        for store in stores:
            store.session("earlier").log_many(memstore.Entry(message, ts) for ts, message in run)
            store.session("earlier").context(options.budget)
        if not asked.wait(120):
            raise SystemExit("the model was never asked")
        for start in range(0, min(options.events, len(run)), _TURN):
            # Whichever goes second finds warm caches, so the order alternates.
            for store, taken in list(zip(stores, times, strict=True))[:: -1 if start // _TURN % 2 else 1]:
                session = store.session("live")
                for _, message in run[start : start + _TURN]:
                    taken["log"].append(seconds(session.log, message))
                    taken["context"].append(seconds(session.context, options.budget))
        closing = [seconds(store.close) for store in stores]
    pairs = {
        f"{call}, {name}": [statistics.quantiles(taken[call], n=100)[percent - 1] for taken in times]
        for call in ("log", "context")
        for name, percent in (("median", 50), ("p99", 99))
    }
    print_table(
        ["Call", "No model, ms", "Slow model, ms", "Ratio"],
        [
            [name, f"{a * 1e3:.2f}", f"{b * 1e3:.2f}", f"{b / a:.2f}x"]
            for name, (a, b) in (pairs | {"close": closing}).items()
        ],
    )


if __name__ == "__main__":
    main()
