"""An OpenAI Agents SDK agent whose every model call keeps to a budget and holds the pin."""

import sys

from agents import Agent, RunConfig, Runner

import memstore
from memstore.integrations.agents import Session

model, task = sys.argv[1:]

with memstore.open(".memstore") as store:
    session = store.session("agents-sdk")
    session.pin("Answer in English, in at most three sentences.")
    memory = Session(session, budget=8000)
    agent = Agent(name="assistant", model=model, tools=memory.tools())
    config = RunConfig(call_model_input_filter=memory.call_model_input_filter, tracing_disabled=True)
    print(Runner.run_sync(agent, task, session=memory, hooks=memory.hooks, run_config=config).final_output)
