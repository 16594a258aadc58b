"""Finding the answer word in a reply's text. A word that is only mentioned, denied or asked about is no answer."""

import re
from typing import NamedTuple

from minirl.model.reasoning import TAGS

MARKUP = re.compile(r"<[^<>]{0,40}>|\\(?:boxed|text)|[*_#`$\"“”{}\[\]()]|(?<!\w)'|'(?!\w)")
SO = r"(?:so|thus|therefore|hence|overall|in short|in conclusion),? +"
NAMING = r"\b(?:(?:answer|verdict|choice|option|version|fit) +(?:is|would be)|I(?:'d| would)? +(?:say|choose|pick)) +"
EVASION = re.compile(r"\bI(?: can ?not| can't| do not know| don't know|(?: am|'m) (?:unable|unsure|not sure))\b")
DENIAL = re.compile(r"\b(?:not(?! the same)|never|neither|either|whether|if|maybe|perhaps)\b|n't\b", re.IGNORECASE)
LAST = 300  # characters, in which a closing answer is looked for


class Answer(NamedTuple):
    word: str
    start: int  # in the text


def still_reasoning(text: str) -> bool:
    return any(opener in text[_after_reasoning(text) :] for opener, _ in TAGS)


def find_answer(text: str, words: tuple[str, str], ended: bool) -> Answer | None:
    """After any reasoning: the answer word that opens the reply by itself, or that closes it as its conclusion.

    "A patient with..." and "No doubt..." open with no answer, and a reply that was cut off closes with none.
    """
    if still_reasoning(text):
        return None
    start = _after_reasoning(text)
    reply = text[start:].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    reply = MARKUP.sub(lambda mark: " " * len(mark[0]), reply)  # every place is kept
    if EVASION.search(reply):
        return None
    word = "|".join(re.escape(spelling) for each in words for spelling in spellings(each))
    found = [each for each in (_opening(reply, word), _closing(reply, word) if ended else None) if each]
    agreed = len({each[1].lower() for each in found}) == 1
    return Answer(found[0][1], start + found[0].start(1)) if agreed else None


def spellings(word: str) -> set[str]:
    return {word, word.upper(), word.lower()} if len(word) > 1 else {word}


def _opening(reply: str, word: str) -> re.Match[str] | None:
    label = rf"(?i:(?:the +|my +)?(?:final +|correct +)?(?:answer *: *|{NAMING}))?"
    by_itself = r"(?= *(?:[^\w ?'/-]|- |$))"
    not_a_choice = rf"(?!\W*(?:or|and|nor) +(?:\w+ +)?(?:{word})\b)"
    return re.match(rf"\W*+{label}({word}){by_itself}{not_a_choice}", reply)


def _closing(reply: str, word: str) -> re.Match[str] | None:
    """It is a sentence of its own or follows a colon, or its clause names it as the answer and does not deny that."""
    reply = reply.rstrip()
    lead = rf"(?:^|[.!?:\n]) *(?i:{SO})?|[;,] *(?i:{SO})|(?i:{NAMING})"
    found = re.compile(rf"(?:{lead})(?i:option +)?({word})[ .!]*$").search(reply, max(0, len(reply) - LAST))
    if found is None:
        return None
    clause = re.split(r"[.!?;,\n]| so ", reply[: found.start(1)])[-1]
    return None if DENIAL.search(clause) else found


def _after_reasoning(text: str) -> int:
    return max((text.rindex(closer) + len(closer) for _, closer in TAGS if closer in text), default=0)
