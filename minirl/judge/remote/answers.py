"""From a chat completion to a ruling."""

import math
from itertools import accumulate
from typing import Any

from minirl.judge.questions import odds
from minirl.judge.remote.prose import find_answer, spellings, still_reasoning

MALFORMED = (LookupError, TypeError, AttributeError, OverflowError)  # what reading other JSON than a choice raises


def model_names(listing: Any) -> list[str]:
    """From a server's list of its models. Empty if it gave none."""
    try:
        return [entry["id"] for entry in listing["data"] if isinstance(entry["id"], str)]
    except MALFORMED:
        return []


def token_logprobs(choice: Any) -> list[Any]:
    """Empty if the server gave none, or no alternatives to weigh."""
    tokens = (choice.get("logprobs") or {}).get("content") or []
    return tokens if any(token.get("top_logprobs") for token in tokens) else []


def is_reasoning(choice: Any) -> bool:
    """Whether the reply ends before its reasoning does. Servers keep that in the text, or apart, or hide it."""
    message = choice.get("message") or {}
    content = message.get("content") or ""
    tokens = "".join(token["token"] for token in token_logprobs(choice))
    apart = bool(message.get("reasoning") or message.get("reasoning_content")) and not content.strip()
    hidden = choice.get("finish_reason") == "length" and not content and not tokens
    return apart or hidden or still_reasoning(content) or still_reasoning(tokens)


def read_ruling(choice: Any, words: tuple[str, str], min_answer_mass: float) -> float | None:
    """The first word's probability against the second's, where the reply gives its answer. From text alone, 1 or 0."""
    tokens, ended = token_logprobs(choice), choice.get("finish_reason") != "length"
    if is_reasoning(choice):
        return None
    if not tokens:
        answer = find_answer(choice["message"].get("content") or "", words, ended)
        return None if answer is None else float(answer.word.lower() == words[0].lower())
    at = 0
    if len(tokens) > 1:
        texts = [token["token"] for token in tokens]
        if (answer := find_answer("".join(texts), words, ended)) is None:
            return None
        at = sum(end <= answer.start for end in accumulate(map(len, texts)))
    options = [(option["token"].removeprefix(" "), option["logprob"]) for option in tokens[at]["top_logprobs"]]
    first, second = (
        sum(math.exp(logprob) for token, logprob in options if token in spellings(word) and logprob is not None)
        for word in words
    )
    return odds(first, second, min_answer_mass) if math.isfinite(first + second) else None
