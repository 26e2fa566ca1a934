"""Codex's models call their tools from scripts. Most rollouts also record each command, patch and MCP call."""

import json
import re
import shlex
from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import unquote

from memstore.model.messages import Json, parse

# By the type of a completed item, and by that of the event which earlier versions wrote instead.
_TOOLS = {
    **dict.fromkeys(("CommandExecution", "exec_command_end"), "exec_command"),
    **dict.fromkeys(("FileChange", "patch_apply_end"), "apply_patch"),
    **dict.fromkeys(("McpToolCall", "mcp_tool_call_end"), "mcp"),
}
_CALLED = re.compile(r"\btools(?:\.(mcp(?=__)|\w+)|\[)")

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\]|\\.)*`|-?\d+(?:\.\d+)?|[\w$]+|=>|\S""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u\{(\w{1,6})\}|u(\w{4})|x(\w{2})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_BRANCHING = {"if", "for", "while", "switch", "catch", "function", "=>", "?", "&", "|"}


class ScriptCall(NamedTuple):
    """A call that a script made, under the id that the hooks know it by."""

    id: str
    tool: str
    fields: Json

    def items(self, folder: str) -> tuple[Json, Json, bool | None]:
        """Its call and result as if the model had made it directly, and a failure that their text would not show."""
        fields, name = self.fields, self.tool
        failed = fields.get("status") in ("failed", "declined") or fields.get("success") is False
        given: str | Json
        if name == "apply_patch":
            given = _patch(fields["changes"], folder)
            output = "\n".join(filter(None, (fields.get("stdout"), fields.get("stderr"))))
        else:
            name, given, output = _command(fields, folder) if name == "exec_command" else _mcp_call(fields)
        return *_direct(self.id, name, given, output), True if failed and fields.get("exit_code") is None else None


def is_script(item: Json) -> bool:
    return item.get("type") == "custom_tool_call" and item.get("name") == "exec"


def step_in(event: Json) -> ScriptCall | None:
    fields = event["item"] if event.get("type") == "item_completed" and isinstance(event.get("item"), dict) else event
    id, tool = str(fields.get("id") or fields.get("call_id")), _TOOLS.get(str(fields.get("type")))
    return ScriptCall(id, tool, fields) if tool and id.startswith("exec-") else None


def unrecorded(steps: list[ScriptCall], script: Json, result: Json) -> list[tuple[Json, Json]]:
    """The calls that only the script's source shows, each with its result, if it is plain which output is whose."""
    if has_failed(result) or not isinstance(result.get("output"), list):
        return []
    calls = literal_calls(str(script.get("input")))
    head, *outputs = [str(part.get("text", "")) for part in result["output"]] or [""]
    if not head.startswith("Script completed") or any("text" not in part for part in result["output"]):
        return []
    if len(calls) == 1:
        outputs = ["\n".join(outputs)]
    elif len(calls) != len(outputs):  # what a patch changed is worth knowing without its output
        calls = [call for call in calls if call[0] == "apply_patch"]
        outputs = [""] * len(calls)
    return [
        _direct(script["call_id"] + f".{number}", tool, given, output)
        for number, ((tool, given), output) in enumerate(zip(calls, outputs, strict=True), 1)
        if all(step.tool != _family(tool) for step in steps)
    ]


def is_told_by(tools: list[str], script: Json, result: Json) -> bool:
    """Whether calls of these tools are all that the script did."""
    called = Counter(_CALLED.findall(code_of(str(script.get("input")))))
    return bool(called) and not has_failed(result) and called <= Counter(map(_family, tools))


def has_failed(result: Json) -> bool:
    return parse(result).text.startswith(("Script failed", "Script terminated"))


def _family(tool: str) -> str:
    return "mcp" if tool.startswith("mcp__") else tool


def _direct(call_id: str, tool: str, given: str | Json, output: str) -> tuple[Json, Json]:
    if isinstance(given, str):
        call = {"type": "custom_tool_call", "name": tool, "input": given}
    else:
        call = {"type": "function_call", "name": tool, "arguments": json.dumps(given, ensure_ascii=False)}
    return call | {"call_id": call_id}, {"type": f"{call['type']}_output", "call_id": call_id, "output": output}


def _command(fields: Json, folder: str) -> tuple[str, Json, str]:
    words, where = fields["command"], unquote(str(fields.get("cwd") or folder).removeprefix("file://"))
    is_wrapped = len(words) >= 3 and words[-2].lower() in ("-c", "-lc", "-command")
    arguments = {"cmd": words[-1] if is_wrapped else shlex.join(words)}
    if where != folder:
        arguments["workdir"] = where
    ending = "" if fields.get("exit_code") is None else f"Process exited with code {fields['exit_code']}\n"
    return "exec_command", arguments, f"{ending}Output:\n{fields.get('aggregated_output') or ''}"


def _mcp_call(fields: Json) -> tuple[str, Json, str]:
    asked, result = fields.get("invocation") or fields, fields.get("result") or {}
    parts = (result.get("Ok") or result).get("content") or []
    texts = [part["text"] if part.get("type") == "text" else f"[{part.get('type')}]" for part in parts]
    output = "\n".join(texts) or json.dumps(fields.get("error") or result, ensure_ascii=False)
    return f"mcp__{asked['server']}__{asked['tool']}", asked.get("arguments") or {}, output


def _patch(changes: Json, folder: str) -> str:
    lines = ["*** Begin Patch"]
    for path, change in changes.items():
        lines.append(f"*** {change['type'].title()} File: {path.removeprefix(f'{folder}/') if folder else path}")
        if change.get("move_path"):
            lines.append(f"*** Move to: {change['move_path']}")
        if change["type"] == "add":
            lines += [f"+{line}" for line in change.get("content", "").splitlines()]
        lines += change.get("unified_diff", "").splitlines()
    return "\n".join([*lines, "*** End Patch"])


# The calls that a Codex script spells out. Some versions keep no other record of them.


def code_of(source: str) -> str:
    """The source without its comments, and without the strings that run nothing."""

    def is_inert(token: str) -> bool:
        return token.startswith(("//", "/*", '"', "'")) or (token[0] == "`" and "${" not in token)

    return _TOKEN.sub(lambda token: "" if is_inert(token[0]) else token[0], source)


def literal_calls(source: str) -> list[tuple[str, Any]]:
    """Each tool and its argument. Nothing, unless every call runs once and has an argument that needs no running."""
    tokens = [token for token in _TOKEN.findall(source) if not token.startswith(("//", "/*"))]
    places = [at for at, token in enumerate(tokens) if token == "tools"]
    if not places or _BRANCHING.intersection(tokens[: places[-1]]):
        return []
    try:
        return [_call(tokens, at) for at in places]
    except (ValueError, IndexError, RecursionError):
        return []


def _call(tokens: list[str], at: int) -> tuple[str, Any]:
    dot, tool, opening = tokens[at + 1 : at + 4]
    given, end = _value(tokens, at + 4)
    if (dot, opening, tokens[end]) != (".", "(", ")") or not isinstance(given, str | dict):
        raise ValueError
    return tool, given


def _value(tokens: list[str], at: int) -> tuple[Any, int]:
    """The value that starts at a token, and where it ends."""
    token = tokens[at]
    if token in ("{", "["):
        return _collection(tokens, at)
    if token[0] in "\"'`":
        return _string(token), at + 1
    for start in range(at - 3, -1, -1):
        if tokens[start : start + 3] == ["const", token, "="]:
            value, end = _value(tokens, start + 3)
            if tokens[end] in ("+", ".", "[", "*", "-", "/"):
                raise ValueError
            return value, at + 1
    return json.loads(token), at + 1


def _collection(tokens: list[str], at: int) -> tuple[Any, int]:
    is_object, keys, values = tokens[at] == "{", [], []
    closing, at = "}" if is_object else "]", at + 1
    while tokens[at] != closing:
        if is_object:
            keys.append(_string(tokens[at]) if tokens[at][0] in "\"'" else tokens[at])
            at += 2 if tokens[at + 1] == ":" else 0
        value, at = _value(tokens, at)
        values.append(value)
        if tokens[at] == ",":
            at += 1
        elif tokens[at] != closing:
            raise ValueError
    return dict(zip(keys, values, strict=True)) if is_object else values, at + 1


def _string(token: str) -> str:
    if len(token) < 2 or (token[0] == "`" and "${" in _ESCAPE.sub("", token)):
        raise ValueError
    text = _ESCAPE.sub(_unescaped, token[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins the halves of a pair


def _unescaped(match: re.Match[str]) -> str:
    digits = match[1] or match[2] or match[3]
    return chr(int(digits, 16)) if digits else _ESCAPED.get(match[4], match[4])
