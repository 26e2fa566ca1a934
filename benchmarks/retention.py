"""Rate against distortion: how much of what the next action needed was in the context, at each budget.

Each run is replayed, with a context before every assistant turn. A need is an identifier in the
agent's real next call that had appeared earlier in the run. Needs count once the history outgrows the
budget. Cost is the input tokens, with those that repeat the previous call's leading messages at a
tenth of the price, over the cost of sending the whole history with the same caching.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

from workload import Clock, Message, Run, load_runs, parser, print_table, scratch_store, text_of, tokenise

Contexts = Iterator[list[Message]]

_CACHED_PRICE = 0.1
_OUTPUTS_KEPT = 10
# Written apart from the product's own idea of an identifier, so that it does not mark its own work.
_IDENTIFIER = re.compile(r"(?<![\w\\])(?=[\w.]*(?:[a-z][A-Z]|[A-Za-z0-9][_.][A-Za-z]))[A-Za-z_][\w.]{3,78}\w", re.ASCII)
_count = functools.lru_cache(maxsize=20_000)(tokenise)


def size(message: Message) -> int:
    return _count(text_of(message)) + 4


def turns(run: Run) -> list[int]:
    return [index for index, (_, message) in enumerate(run) if index and message["role"] == "assistant"]


def with_memstore(run: Run, budget: int) -> Contexts:
    clock, asking = Clock(), set(turns(run))
    with scratch_store(clock) as store:
        for index, (clock.now, message) in enumerate(run):
            if index in asking:
                yield store.session("run").context(budget).messages
            store.session("run").log(message)


def newest(history: Iterator[Message], budget: int) -> list[Message]:
    """Of messages given newest first, those that fit, with no result cut off from its call."""
    kept = []
    for message in history:
        if (budget := budget - size(message)) < 0:
            break
        kept.append(message)
    while kept and kept[-1]["role"] == "tool":
        kept.pop()
    return kept[::-1]


def with_truncation(run: Run, budget: int) -> Contexts:
    return (newest((message for _, message in run[turn - 1 :: -1]), budget) for turn in turns(run))


def with_masking(run: Run, budget: int) -> Contexts:
    """Keep the task and the last ten outputs, blank the other outputs, and truncate."""
    task = next(message for _, message in run if message["role"] == "user")
    opening = [task] if size(task) <= budget // 2 else []

    def masked(turn: int) -> Iterator[Message]:
        outputs = 0
        for _, message in run[turn - 1 :: -1]:
            outputs += message["role"] == "tool"
            if not (opening and message is task):
                yield (
                    message | {"content": "(removed)"}
                    if message["role"] == "tool" and outputs > _OUTPUTS_KEPT
                    else message
                )

    return (opening + newest(masked(turn), budget - sum(map(size, opening))) for turn in turns(run))


METHODS: dict[str, Callable[[Run, int], Contexts]] = {
    "memstore": with_memstore,
    "truncation": with_truncation,
    "masking": with_masking,
}


def identifiers(text: str) -> set[str]:
    return set(_IDENTIFIER.findall(re.sub(r"\\[nrt]", " ", text)))


def needs_of(message: Message) -> set[str]:
    arguments = " ".join(call["function"]["arguments"] for call in message.get("tool_calls") or [])
    return identifiers(re.sub(r'(?<!\\)"\w+":', " ", arguments))  # a tool's parameter names are in its definition


def replay(method: str, budget: int, run: Run) -> tuple[float | None, float]:
    """The share of needs met, and the relative cost."""
    seen, met, before = set[str](), list[bool](), list[str]()
    cost = whole_cost = 0.0
    history = read = 0
    for turn, context in zip(turns(run), METHODS[method](run, budget), strict=True):
        new = sum(size(message) for _, message in run[read:turn])
        seen.update(*(identifiers(text_of(message)) for _, message in run[read:turn]))
        whole_cost, history, read = whole_cost + history * _CACHED_PRICE + new, history + new, turn
        sent, is_cached = [json.dumps(message) for message in context], True
        for index, message in enumerate(context):
            is_cached = is_cached and sent[index : index + 1] == before[index : index + 1]
            cost += size(message) * (_CACHED_PRICE if is_cached else 1)
        before, text = sent, "\n".join(map(text_of, context))
        if history > budget:
            met += [need in text for need in needs_of(run[turn][1]) & seen]
    return mean(met) if met else None, cost / whole_cost


def plot(results: dict[str, list[tuple[float, float]]], budgets: list[int], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    titles = ("What the next action needed was in the context", "Input cost against the whole history, both cached")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 2), titles, strict=True)):
        for (method, points), marker in zip(results.items(), "os^", strict=True):
            axes.plot(budgets, [100 * point[column] for point in points], marker=marker, label=method)
        axes.set_xscale("log", base=2)
        axes.set_xticks(budgets, [f"{budget:,}" for budget in budgets])
        axes.set(xlabel="budget in tokens", ylabel="%", ylim=(0, None))
        axes.set_title(title, fontsize=11)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--budgets", type=int, nargs="+", default=[2000, 4000, 8000, 16_000, 32_000])
    arguments.add_argument("--plot", type=Path, help="write the plot to this image file")
    options = arguments.parse_args()
    runs, results = load_runs(options.runs), {method: list[tuple[float, float]]() for method in METHODS}
    with ProcessPoolExecutor() as pool:
        for method, points in results.items():
            for budget in options.budgets:
                shares, costs = zip(*pool.map(functools.partial(replay, method, budget), runs), strict=True)
                points.append((mean(share for share in shares if share is not None), mean(costs)))
    rows = [[method, *(f"{met:.1%} at {cost:.0%}" for met, cost in points)] for method, points in results.items()]
    print_table(["Needs met, at cost", *(f"{budget:,}" for budget in options.budgets)], rows)
    if options.plot:
        plot(results, options.budgets, options.plot)


if __name__ == "__main__":
    main()
