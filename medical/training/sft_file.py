"""A user's own supervised examples: JSON of conversations, or of prompts with their replies."""

import warnings
from pathlib import Path
from typing import Any

from medical.moves.scaffold import ANSWER, END_ANSWER, END_THINK, TAGS, THINK
from medical.notes.files import decode, read_bytes
from medical.notes.json_rows import json_rows, looks_like_json
from medical.notes.parquet import is_parquet
from medical.notes.rows import Row
from medical.notes.workbook import is_workbook
from minirl import Example, InputError, Message

PROMPT_KEYS = ("messages", "prompt")
REPLY_KEYS = ("reply", "response", "completion")
ROLES = ("system", "user", "assistant")


def read_examples(name: str, reasoning: bool = True, encoding: str | None = None) -> list[Example] | None:
    """None if the file is something else, which may be notes. Without `reasoning`, a column of it is not learnt."""
    path = Path(name).expanduser()
    data = b"" if path.is_dir() else read_bytes(path)
    if not data or is_workbook(data) or is_parquet(data):
        return None
    text = decode(path, data, encoding)
    is_json = path.suffix.lower() in (".jsonl", ".json", ".ndjson") or looks_like_json(text)
    rows = json_rows(path, text, {*PROMPT_KEYS, *REPLY_KEYS}) if is_json else []
    if not any(row.has(key) for row in rows for key in PROMPT_KEYS):
        return None
    examples, thoughts = [_example(row) for row in rows], [row.text("reasoning") for row in rows]
    if reasoning:
        return [_reasoned(*parts) for parts in zip(examples, thoughts, rows, strict=True)]
    if any(thoughts):
        warnings.warn(f'{name} has "reasoning", which is not learnt under --direct-chat-no-cot.', stacklevel=2)
    return examples


def _reasoned(example: Example, thought: str, row: Row) -> Example:
    """The reasoning goes before the reply, in the game's form."""
    if not thought:
        return example
    answer = example.reply.strip().removeprefix(ANSWER).removesuffix(END_ANSWER)
    thought = thought.removeprefix(THINK).removesuffix(END_THINK)
    if any(tag in thought + answer for tag in TAGS):
        raise _error(row, 'it has a "reasoning", so the game writes the tags, but it holds tags of its own')
    return Example(example.prompt, f"{thought}{END_THINK}{ANSWER}{answer}{END_ANSWER}", THINK)


def _example(row: Row) -> Example:
    if row.fault:
        raise _error(row, row.fault)
    # A table of both forms has null where a row is of the other.
    replies = [] if row.value("messages") else [key for key in REPLY_KEYS if row.value(key) is not None]
    if len(replies) > 1:
        raise _error(row, f'it has both a "{replies[0]}" and a "{replies[1]}"')
    messages = _messages(row, "messages" if row.value("messages") else "prompt", "user")
    messages += _messages(row, replies[0], "assistant") if replies else []
    if len(messages) < 2 or messages[-1]["role"] != "assistant":
        raise _error(row, 'expected "messages" that end in the assistant\'s, or a "prompt" and a "reply"')
    return Example(messages[:-1], messages[-1]["content"])


def _messages(row: Row, key: str, role: str) -> list[Message]:
    """Text is one message of `role`."""
    value, messages = row.value(key), list[Message]()
    written: list[Any] = value if isinstance(value, list) else [{"role": role, "content": value}]
    for message in written:
        content = message.get("content") if isinstance(message, dict) else None
        if not (isinstance(content, str) and content.strip()):
            raise _error(row, f'"{key}" must be text, or messages with text as their "content"')
        if (speaker := str(message.get("role")).strip().lower()) not in ROLES:
            raise _error(row, f'"{key}" has the role {speaker!r:.40}, not one of {", ".join(ROLES)}')
        row.check(key, content)
        messages.append({"role": speaker, "content": content})
    return messages


def _error(row: Row, cause: str) -> InputError:
    return InputError(f"{row.place}: {cause}. Fix or remove it.")
