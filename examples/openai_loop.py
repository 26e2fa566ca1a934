"""A plain tool loop. The store is the history, so running this again resumes it."""

import sys
from typing import Any

from openai import OpenAI

import memstore

model, task = sys.argv[1:]
client = OpenAI()

with memstore.open(".memstore") as store:
    session = store.session("openai-loop")
    session.pin("Answer in English, in at most three sentences.")
    session.log({"role": "user", "content": task})
    tools = session.tools()
    definitions: Any = tools.definitions
    while True:
        messages: Any = session.context(8000).messages
        response = client.chat.completions.create(model=model, messages=messages, tools=definitions)
        reply = response.choices[0].message
        session.log(reply)
        session.log_usage(model, response.usage, key=response.id)
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            if call.type == "function":
                output = tools.call(call.function.name, call.function.arguments)
                session.log({"role": "tool", "tool_call_id": call.id, "content": output})
    print(reply.content)
