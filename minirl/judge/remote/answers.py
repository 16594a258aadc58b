"""From a chat completion to a ruling."""

import math
import re
from itertools import accumulate
from typing import Any

from minirl.judge.questions import odds

REASONING_STARTS, REASONING_ENDS = ("<think>", "<unused94>"), ("</think>", "<unused95>")  # the second are MedGemma's


def token_logprobs(choice: Any) -> list[Any]:
    """Empty if the server gave none, or no alternatives to weigh."""
    tokens = (choice.get("logprobs") or {}).get("content") or []
    return tokens if any(token.get("top_logprobs") for token in tokens) else []


def read_ruling(choice: Any, words: tuple[str, str], min_answer_mass: float) -> float | None:
    """The first word's probability against the second's, where the reply gives its answer. From text alone, 1 or 0."""
    tokens, ended = token_logprobs(choice), choice.get("finish_reason") != "length"
    if not tokens:
        answer = find_answer(choice["message"].get("content") or "", words, ended)
        return None if answer is None else float(answer[1].lower() == words[0].lower())
    at = 0
    if len(tokens) > 1:
        texts = [token["token"] for token in tokens]
        if (answer := find_answer("".join(texts), words, ended)) is None:
            return None
        at = sum(end <= answer.start(1) for end in accumulate(map(len, texts)))
    options = [(option["token"].removeprefix(" "), option["logprob"]) for option in tokens[at]["top_logprobs"]]
    first, second = (
        sum(math.exp(logprob) for token, logprob in options if token in _spellings(word) and logprob is not None)
        for word in words
    )
    return odds(first, second, min_answer_mass)


def find_answer(text: str, words: tuple[str, str], ended: bool) -> re.Match[str] | None:
    """After any reasoning: the answer word that opens the reply by itself, or else the one that ends it.

    "A patient with..." and "No doubt..." open with no answer, and a reply that was cut off ends with none.
    """
    start = max((text.rindex(end) + len(end) for end in REASONING_ENDS if end in text), default=0)
    if any(tag in text[start:] for tag in REASONING_STARTS):
        return None
    word = "({})".format("|".join(spelling for each in words for spelling in _spellings(each)))
    opening = re.compile(rf"\W*{word}(?= *(?:[^\w '-]|$))").match(text, start)
    closing = re.compile(rf"\b{word}\W*(?:<[^<>]*>\s*)*$").search(text, start) if ended else None
    return opening or closing


def _spellings(word: str) -> set[str]:
    return {word, word.upper(), word.lower()} if len(word) > 1 else {word}
