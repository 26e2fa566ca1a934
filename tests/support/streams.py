"""A whole response as the events in which the hosted APIs stream it."""

import json

import httpx2


def streamed(body):
    events = _anthropic(body) if body.get("type") == "message" else _responses(body)
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def streaming(api):
    """The API, which now streams its answer to a request that asks for that."""

    def answer(request):
        response = api(request)
        return streamed(response.json()) if response.is_success and api.requests[-1].get("stream") else response

    return answer


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _responses(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        at, is_message = {"output_index": index}, item["type"] == "message"
        yield at | {"type": "response.output_item.added", "item": item | {"content": []} if is_message else item}
        for number, part in enumerate(item["content"] if is_message else ()):
            within = at | {"item_id": item["id"], "content_index": number}
            yield within | {"type": "response.content_part.added", "part": part | {"text": ""}}
            for half in halves(part["text"]):
                yield within | {"type": "response.output_text.delta", "delta": half, "logprobs": []}
        yield at | {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": body}


def _anthropic(body):
    usage = {"input_tokens": body["usage"]["input_tokens"], "output_tokens": 1}
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(body["content"]):
        empty, deltas = _in_pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    totals = body["usage"] | {"input_tokens": None}
    yield {"type": "message_delta", "delta": {"stop_reason": body.get("stop_reason", "end_turn")}, "usage": totals}
    yield {"type": "message_stop"}


def _in_pieces(block):
    """What a block's first event lacks, and the deltas that bring it."""
    kind = block["type"]
    if kind == "tool_use":
        pieces = halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in pieces]
    if kind == "compaction":
        return {"content": None, "encrypted_content": None}, [block | {"type": "compaction_delta"}]
    deltas = [{"type": f"{kind}_delta", kind: half} for half in halves(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]
