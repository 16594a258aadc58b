"""Hashes by which a note is known again, even reworded, without keeping its text."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import regex

from medical.notes.note import Case, Note

Print = dict[str, Any]  # of a case, ready for JSON

PHRASE = 3  # words
SKETCH = 24  # phrases kept of a case: those with the lowest hashes, which are the same ones in any copy
NEAR = 0.5  # a note that has this share of them is a near-copy
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\W\p{Han}\p{Hiragana}\p{Katakana}]+")


def print_of(case: Case) -> Print:
    notes = [note for note in (case.clean, case.flawed, case.twin) if note]
    return {"notes": [_exact(note) for note in notes], "sketch": sorted(_phrases(case.clean))[:SKETCH]}


def count_known(notes: Iterable[Note], prints: Sequence[Print]) -> tuple[int, int]:
    """How many of the notes are among the printed cases, and how many more are near-copies of one."""
    exact = {digest for each in prints for digest in each["notes"]}
    holders = defaultdict(list)
    for index, each in enumerate(prints):
        for phrase in each["sketch"]:
            holders[phrase].append(index)

    copies = near_copies = 0
    for note in notes:
        if _exact(note) in exact:
            copies += 1
        else:
            shared = Counter(index for phrase in _phrases(note) for index in holders.get(phrase, ()))
            near_copies += any(count >= NEAR * len(prints[index]["sketch"]) for index, count in shared.items())
    return copies, near_copies


def _words(note: Note) -> list[str]:
    return _WORD.findall(" ".join(note.sentences).casefold())


def _exact(note: Note) -> str:
    return _hash("".join(_words(note)), size=8)


def _phrases(note: Note) -> set[str]:
    words = _words(note)
    return {_hash(" ".join(words[at : at + PHRASE]), size=4) for at in range(len(words) - PHRASE + 1)}


def _hash(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()
