"""A user's own supervised examples: JSON of conversations, or of prompts with their replies."""

from pathlib import Path
from typing import Any

from medical.notes.files import decode, read_bytes
from medical.notes.json_rows import json_rows, looks_like_json
from medical.notes.rows import Row
from minirl import Example, InputError, Message

PROMPT_KEYS = ("messages", "prompt")
REPLY_KEYS = ("reply", "response", "completion")
ROLES = ("system", "user", "assistant")


def read_examples(name: str) -> list[Example] | None:
    """None if the file is something else, which may be notes."""
    path = Path(name).expanduser()
    text = "" if path.is_dir() else decode(path, read_bytes(path))
    is_json = path.suffix.lower() in (".jsonl", ".json", ".ndjson") or looks_like_json(text)
    rows = json_rows(path, text, {*PROMPT_KEYS, *REPLY_KEYS}) if is_json else []
    if not any(row.has(key) for row in rows for key in PROMPT_KEYS):
        return None
    return [_example(row) for row in rows]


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
