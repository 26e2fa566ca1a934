"""Builders of chat messages, and small helpers on a store."""

import itertools
import json
import random

_ids = itertools.count()


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(*ids, tool="shell", **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments or {"command": "ls"})}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids],
    }


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def step(command, output, id=None):
    id = id or f"call_{next(_ids)}"
    return [calls(id, command=command), result(id, output)]


def work(steps, start=0):
    """Routine calls and results, of about 90 tokens a step."""
    lines = "\n".join(f"line {n} of the report is in order" for n in range(7))
    return [message for n in range(start, start + steps) for message in step(f"cat src/part_{n}.py", lines, f"w{n}")]


def exchange(tool, arguments, output):
    """A call and its result, which is sent as JSON unless it is text."""
    id = f"call_{next(_ids)}"
    call = {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    text = output if isinstance(output, str) else json.dumps(output)
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, result(id, text)]


def findings(steps):
    """Work in which the agent reports something new at each step, so that a notebook must choose."""
    pick = random.Random(0)
    names = iter(lambda: "".join(pick.choices("ghklmnprstvz", k=6)), None)
    wordings = ["Fixed `{}`: `{}` was wrong because of `{}`.", "The root cause is `{}`, where `{}` fails on `{}`."]
    said = (pick.choice(wordings).format(*itertools.islice(names, 3)) for _ in range(steps))
    return [message for n, text in enumerate(said) for message in (assistant(text), *work(1, 5000 + n))]


def rows(store, query, params=None):
    return [tuple(row.values()) for row in store.sql(query, params).to_pylist()]


def events_under(store, ref):
    if ref[0] == "e":
        return [store.get(ref)]
    return [
        event
        for source in store.expand(ref)
        for event in ([source] if source.ref[0] == "e" else events_under(store, source.ref))
    ]
