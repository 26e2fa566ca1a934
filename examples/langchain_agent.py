"""A LangChain agent whose every model call keeps to a budget and holds the pin. It needs no checkpointer."""

import sys

from langchain.agents import create_agent

import memstore
from memstore.integrations.langchain import MemstoreMiddleware

model, task = sys.argv[1:]

with memstore.open(".memstore") as store:
    session = store.session("langchain")
    session.pin("Answer in English, in at most three sentences.")
    memory = MemstoreMiddleware(session, budget=8000)
    agent = create_agent(f"openai:{model}", memory.memory_tools(), middleware=[memory])
    print(agent.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text)
