"""Python functions as tools: their schemas, and the calls that a reply holds."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minirl.episode import Message
from minirl.errors import InputError
from minirl.model.reasoning import TAGS

TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)  # Qwen's, and what other models are told
MISTRAL, LLAMA = "[TOOL_CALLS]", "<|python_tag|>"
BARE = re.compile(r'\{\s*"(name|type)"\s*:.*"(parameters|arguments)"', re.DOTALL)  # Llama's, as the whole reply


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


class Tools:
    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        if not isinstance(functions, list | tuple):
            raise InputError(f"tools is {functions!r:.80}, but must be a list of functions.")
        self.schemas = [_schema(function) for function in functions]
        names = [schema["function"]["name"] for schema in self.schemas]
        self.functions = dict(zip(names, functions, strict=True))
        if len(self.functions) < len(names):
            raise InputError(f"The tools are {names}, but each needs a name of its own.")

    def run(self, call: Call) -> Any:
        if call.name not in self.functions:
            raise LookupError(f"there is no tool {call.name!r:.80}, only {', '.join(self.functions)}")
        return self.functions[call.name](**call.arguments)


def read_calls(reply: str) -> tuple[str, list[Call]]:
    """The reply without its calls, and the calls, of which reasoning holds none. A malformed one is a ValueError."""
    reasoning, answer = _split_reasoning(reply)
    if bodies := TAGGED.findall(answer):
        rest = TAGGED.sub("", answer)
    elif MISTRAL in answer:
        rest, *bodies = answer.split(MISTRAL)
    elif LLAMA in answer or BARE.match(answer.lstrip()):
        rest, bodies = "", [answer.rpartition(LLAMA)[2]]
    else:
        return reply, []
    return (reasoning + rest).strip(), [call for body in bodies for call in _parse(body)]


def call_message(text: str, calls: Sequence[Call], ids: Sequence[str]) -> Message:
    listed = [{"id": id, "type": "function", "function": call._asdict()} for id, call in zip(ids, calls, strict=True)]
    return {"role": "assistant", "content": text, "tool_calls": listed}


def _split_reasoning(reply: str) -> tuple[str, str]:
    for opener, closer in TAGS:
        if closer in reply:
            reasoning, _, answer = reply.partition(closer)
            return reasoning + closer, answer
        if reply.lstrip().startswith(opener):
            return reply, ""
    return "", reply


def _parse(body: str) -> list[Call]:
    name, newer_mistral, arguments = body.partition("[ARGS]")
    is_named = newer_mistral and name.strip().isidentifier()
    value = {"name": name.strip(), "arguments": arguments} if is_named else _json(body)
    return [_call(item) for item in (value if isinstance(value, list) and value else [value])]


def _call(value: Any) -> Call:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        raise ValueError('a call is a JSON object with a "name" and "arguments"')
    arguments = value.get("arguments", value.get("parameters", {}))
    arguments = _json(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise ValueError('"arguments" is a JSON object')
    return Call(value["name"], arguments)


def _json(text: str) -> Any:
    try:
        value = json.loads(text, strict=False)  # models write line breaks into strings
        json.dumps(value, ensure_ascii=False).encode()  # half of a surrogate pair is no text
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error
    return value


def _schema(function: Callable[..., Any]) -> dict[str, Any]:
    from transformers.utils import get_json_schema

    try:
        return get_json_schema(function)
    except Exception as error:  # transformers' own errors share no other base class
        raise InputError(
            f"The tool {getattr(function, '__name__', function)!r:.80} must be a function with type hints, and a "
            f'docstring that describes each argument under "Args:". {error}'
        ) from error
