"""An agent on the Python client that its argument names, with that client's defaults. It prints its history."""

import json
import random
import sys

INSTRUCTIONS, TASK = "You maintain the billing service.", "Find the rounding fault."
SCHEMA = {"type": "object", "properties": {"step": {"type": "integer"}}, "required": ["step"]}
WORDS = "invoice ledger cents export region worker queue batch index loaded skipped checked".split()
ran = []


def shell(step: int) -> str:
    """Run a step."""
    ran.append(step)
    words = random.Random(step).choices(WORDS, k=240)
    return " ".join([*words[:120], "heron4471" if step == 0 else "and", *words[120:]])


def openai_chat():
    import openai

    client, messages = openai.OpenAI(), [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]
    tools = [{"type": "function", "function": {"name": "shell", "parameters": SCHEMA}}]
    while True:
        with client.chat.completions.stream(model="gpt-5", messages=messages, tools=tools) as stream:
            messages.append(message := stream.get_final_completion().choices[0].message)
        for call in message.tool_calls or ():
            output = shell(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
        if not message.tool_calls:
            return messages


def openai_responses():
    import openai

    client, items = openai.OpenAI(), [{"role": "user", "content": TASK}]
    tools = [{"type": "function", "name": "shell", "parameters": SCHEMA}]
    while True:
        output = client.responses.create(model="gpt-5", instructions=INSTRUCTIONS, input=items, tools=tools).output
        items += output
        for call in (calls := [item for item in output if item.type == "function_call"]):
            result = shell(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        if not calls:
            return items


def anthropic_runner():
    import anthropic

    request = {"model": "claude", "max_tokens": 100, "system": INSTRUCTIONS, "tools": [anthropic.beta_tool(shell)]}
    messages = [{"role": "user", "content": TASK}]
    runner = anthropic.Anthropic().beta.messages.tool_runner(**request, messages=messages, stream=True)
    return [stream.get_final_message() for stream in runner]


def google_genai(how):
    from google import genai

    calling = {"maximum_remote_calls": 200}
    config = {"system_instruction": INSTRUCTIONS, "tools": [shell], "automatic_function_calling": calling}
    with genai.Client() as client:
        chat = client.chats.create(model="gemini-3-pro", config=config)
        list(chat.send_message_stream(TASK)) if how == "streamed" else chat.send_message(TASK)
        return chat.get_history()


def pydantic_ai(model, how):
    from pydantic_ai import Agent, UsageLimits

    async def watch(_, events):
        async for _ in events:
            pass

    agent, handler = Agent(model, instructions=INSTRUCTIONS, tools=[shell]), watch if how == "streamed" else None
    result = agent.run_sync(TASK, usage_limits=UsageLimits(request_limit=None), event_stream_handler=handler)
    return result.all_messages_json().decode()


if __name__ == "__main__":
    history = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"ran": ran, "history": history}, default=lambda model: model.model_dump(mode="json")))
