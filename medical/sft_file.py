"""A user's own supervised examples: JSON Lines of conversations, or of prompts with their replies."""

import json
from pathlib import Path
from typing import Any

from minirl import Example, InputError

REPLY_KEYS = ("reply", "response", "completion")


def read_examples(path: str) -> list[Example] | None:
    """None if the file is something else, which may be notes."""
    try:
        with open(Path(path).expanduser(), encoding="utf-8-sig") as file:
            lines = [(number, line) for number, line in enumerate(file, 1) if line.strip()]
        first = json.loads(lines[0][1])
    except (OSError, ValueError, IndexError):
        return None
    if not isinstance(first, dict) or not first.keys() & {"messages", "prompt"}:
        return None
    examples = []
    for number, line in lines:
        try:
            examples.append(_example(json.loads(line)))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(
                f'{path}, line {number}: expected a JSON object with "messages" that end in the assistant\'s, or with '
                f'a "prompt" and a "reply". Fix or remove the line.'
            ) from error
    return examples


def _example(row: Any) -> Example:
    if "messages" in row:
        messages = row["messages"]
    else:
        prompt, reply = row["prompt"], [row[key] for key in REPLY_KEYS if key in row][0]  # noqa: RUF015
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        messages.append({"role": "assistant", "content": reply})
    texts = [message[key] for message in messages for key in ("role", "content")]
    if len(messages) < 2 or messages[-1]["role"] != "assistant" or not all(isinstance(text, str) for text in texts):
        raise ValueError("not a conversation")
    return Example(messages[:-1], messages[-1]["content"])
