"""Joining the rows that tell of one patient."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise

import regex

from medical.notes.entry import Entry
from medical.notes.note import Case, Note
from medical.notes.stops import CJK

# In MEDEC's validation set, twins share over 0.6 of their word pairs and other notes at most a third.
_TWIN_OVERLAP = 0.5


Words = Callable[[str], list[str]]


def comparable_words(text: str) -> list[str]:
    """Chinese and Japanese have no spaces, so there each character counts as a word."""
    return re.findall(r"\w+", regex.sub(CJK, r" \g<0> ", text))


def join_twins(entries: Iterable[Entry], words: Words = comparable_words, either_order: bool = False) -> list[Entry]:
    """Move each clean row into the flawed one directly before it, if it tells of the same patient.

    With `either_order`, the flawed row may also be the one directly after it.
    """
    joined: list[Entry] = []
    for entry in entries:
        last = joined[-1] if joined else Entry()
        case = _joint_case(last, entry.case, words)
        if not case and either_order and len(last.notes) == 1:
            case = _joint_case(entry, last.case, words)
        if case:
            told = last if last.skipped else entry  # a row that was skipped keeps its reason and its place
            joined[-1] = replace(told, notes=last.notes + entry.notes, case=case)
        else:
            joined.append(entry)
    return joined


def _joint_case(last: Entry, lone: Case | None, words: Words) -> Case | None:
    if not lone or lone.flawed or not lone.clean.labelled or not last.notes:
        return None
    if not last.case:  # a flawed row that cannot be trained on is still scored, and resampled with its twin
        return lone if _same_patient(last.notes[0], lone.clean, words) else None
    if not last.case.flawed or last.case.twin:
        return None
    if lone.clean == last.case.clean:  # the second line of a printed pair
        return last.case
    return replace(last.case, twin=lone.clean) if _same_patient(last.case.clean, lone.clean, words) else None


def _same_patient(first: Note, second: Note, words_of: Words) -> bool:
    words = [words_of(" ".join(note.sentences).casefold()) for note in (first, second)]
    a, b = (set(pairwise(each)) for each in words)
    # Notes on two patients can come from one template, and then only ages and measurements tell them apart.
    x, y = ({word for word in each if word.isdigit()} for each in words)
    return len(a & b) > _TWIN_OVERLAP * len(a | b) and (x <= y or y <= x)
