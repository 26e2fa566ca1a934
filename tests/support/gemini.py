"""A strict stand-in for Gemini's own API. The field names are those of google-genai 3.12's `types.py`."""

import base64
import re

import httpx2

from tests.support.hosted import Api, size
from tests.support.rules import Refused, need

_REQUEST = "contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent labels model"
_DATA = (
    "text inlineData fileData functionCall functionResponse executableCode codeExecutionResult toolCall toolResponse"
)
_BESIDE = "thought thoughtSignature videoMetadata mediaResolution partMetadata"
_DECLARATION = "name description parameters parametersJsonSchema response responseJsonSchema behavior"
_UNCHECKED = "skip_thought_signature_validator"


def fields(given, names):
    """Protobuf's JSON takes either case, and a null for a field that is not set."""
    need(isinstance(given, dict), f"Invalid value: {given!r:.40}")
    read = {re.sub("_(.)", lambda found: found[1].upper(), key): one for key, one in given.items() if one is not None}
    for name in read.keys() - {*names.split()}:
        raise Refused(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
    return read


def _part(given):
    part = fields(given, f"{_DATA} {_BESIDE}")
    need(len(part.keys() & {*_DATA.split()}) == 1, "required oneof field 'data' must have one initialized field")
    for kind, inner, other in (("functionCall", "args", ""), ("functionResponse", "response", "parts")):
        if kind in part:
            part[kind] = fields(part[kind], f"id name {inner} {other}")
            need(part[kind].get("name"), "Name cannot be empty.")
            need(isinstance(part[kind].get(inner, {} if inner == "args" else None), dict), f"Invalid value at {inner}")
    return part


def check_gemini(contents, signed=None):
    """`signed` has the call that each signature was given on, if signatures are checked as Gemini 3 does."""
    need(contents, "contents is not specified")
    turns = []
    for content in (fields(one, "role parts") for one in contents):
        need(content.setdefault("role", "user") in ("user", "model"), "Please use a valid role: user, model.")
        need(content.get("parts"), "contents.parts must not be empty.")
        parts = [*map(_part, content["parts"])]
        if turns and turns[-1][0] == content["role"] == "model":  # the pieces of a stream, as the SDK's chats keep them
            turns[-1][1].extend(parts)
        else:
            turns.append((content["role"], parts))
    prompts = [at for at, (role, parts) in enumerate(turns) if role == "user" and "functionResponse" not in parts[0]]
    waiting = []
    for at, (role, parts) in enumerate(turns):
        answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
        need(len(answers) == len(waiting), "the number of function response parts must equal that of function calls")
        keys = [sorted((one["name"], one.get("id", "")) for one in side) for side in (answers, waiting)]
        need(keys[0] == keys[1], "a function response must have the name and the id of its call")
        calls = [part for part in parts if "functionCall" in part]
        need(not calls or (at and role == "model"), "a function call turn must come immediately after a user turn")
        waiting = [part["functionCall"] for part in calls]
        if signed is None:
            continue
        if calls and at > max(prompts, default=0):
            need(
                calls[0].get("thoughtSignature"), "Function call is missing a thought_signature in functionCall parts."
            )
        for signature in filter(None, (part.get("thoughtSignature") for part in parts)):
            need(
                signature.replace("-", "+").replace("_", "/") in signed or signature == _UNCHECKED,
                "Corrupted signature",
            )
    need(not waiting, "a function call turn must be followed by its responses")


class GeminiApi(Api):
    """A step of the script is a response, or the parts of a reply. Older models give their calls no ids."""

    def __init__(self, port=9, window=1_000_000):
        super().__init__(port, window)
        self.gives_ids, self._signed = True, set()

    def signature(self):
        self._signed.add(text := base64.b64encode(b"\xfb\xef\xff" + self.new_id("sig").encode().ljust(45)).decode())
        return text

    def said(self, text):
        return [{"text": text}, {"text": "", "thoughtSignature": self.signature()}]

    def calling(self, *tools):
        """Parts that call each of some (name, arguments). Only the first is signed."""
        ids = [{"id": self.new_id("call")} if self.gives_ids else {} for _ in tools]
        calls = [
            {"functionCall": {"name": name, "args": args} | one} for one, (name, args) in zip(ids, tools, strict=True)
        ]
        return [calls[0] | {"thoughtSignature": self.signature()}, *calls[1:]]

    def route(self, request, body):
        found = re.fullmatch(r"/v1(?:beta)?/models/([\w.-]+):(\w+)", request.url.path)
        need(found, "Not found", status=404)
        need(request.headers.get("x-goog-api-key") or request.url.params.get("key"), "No API key", status=403)
        if found[2] == "countTokens":
            body = fields(body, "contents generateContentRequest")
            need("contents" in body or body["generateContentRequest"].get("model"), "model is not specified")
            return httpx2.Response(200, json={"totalTokens": self._checked(body.get("generateContentRequest", body))})
        tokens = self._checked(body)
        step = self.next_step(lambda: self.said("Done."))
        if isinstance(step, httpx2.Response):
            return step
        candidate = {"content": {"role": "model", "parts": step}, "finishReason": "STOP", "index": 0}
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 20, "totalTokenCount": tokens + 20}
        about = {"modelVersion": found[1], "responseId": self.new_id("response")}
        return httpx2.Response(200, json={"candidates": [candidate], "usageMetadata": usage} | about)

    def _checked(self, given):
        body = fields(given, _REQUEST)
        check_gemini(body.get("contents"), self._signed)
        is_alone = body.keys().isdisjoint(("systemInstruction", "tools", "toolConfig"))
        need(is_alone or "cachedContent" not in body, "CachedContent can not be used with system_instruction or tools")
        for part in fields(body.get("systemInstruction", {}), "role parts").get("parts", ()):
            need("text" in _part(part), "system_instruction takes only text")
        tools = [fields(tool, "functionDeclarations googleSearch codeExecution") for tool in body.get("tools", ())]
        declared = [fields(one, _DECLARATION) for tool in tools for one in tool.get("functionDeclarations", ())]
        need(len({one["name"] for one in declared}) == len(declared), "Duplicate function declaration found")
        tokens = size([body.get("systemInstruction"), body["contents"], tools])
        too_long = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({self.window})."
        need(tokens <= self.window, too_long)
        return tokens


def chunks_of(whole):
    """A response as it is streamed: a part in each event, a text in two, and the reason to finish in the last."""
    candidate, pieces = whole["candidates"][0], []
    for part in candidate["content"]["parts"]:
        text = part.get("text") if "thoughtSignature" not in part else None
        pieces += [part | {"text": text[: len(text) // 2]}, part | {"text": text[len(text) // 2 :]}] if text else [part]
    usage = {"promptTokenCount": whole["usageMetadata"]["promptTokenCount"]}
    contents = [{"content": {"role": "model", "parts": [piece]}, "index": 0} for piece in pieces]
    early = [whole | {"candidates": [one], "usageMetadata": usage} for one in contents[:-1]]
    return [*early, whole | {"candidates": [candidate | contents[-1]]}]
