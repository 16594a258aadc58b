"""Joining the rows that tell of one patient."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from medical.notes.entry import Entry
from medical.notes.note import Case, Note

# In MEDEC's validation set, twins share over 0.6 of their word pairs and other notes at most a third.
_TWIN_OVERLAP = 0.5


def join_twins(entries: Iterable[Entry]) -> list[Entry]:
    """Move each clean row into the flawed one directly before it, if it tells of the same patient."""
    joined: list[Entry] = []
    for entry in entries:
        case = _joint_case(joined[-1], entry.case) if joined and entry.case else None
        if case:
            joined[-1] = replace(joined[-1], notes=joined[-1].notes + entry.notes, case=case)
        else:
            joined.append(entry)
    return joined


def _joint_case(last: Entry, lone: Case) -> Case | None:
    if lone.flawed or not lone.clean.labelled or not last.notes:
        return None
    if not last.case:  # a flawed row that cannot be trained on is still scored, and resampled with its twin
        return lone if _same_patient(last.notes[0], lone.clean) else None
    if not last.case.flawed or last.case.twin:
        return None
    if lone.clean == last.case.clean:  # the second line of a printed pair
        return last.case
    return replace(last.case, twin=lone.clean) if _same_patient(last.case.clean, lone.clean) else None


def _same_patient(first: Note, second: Note) -> bool:
    words = [re.findall(r"\w+", " ".join(note.sentences).casefold()) for note in (first, second)]
    a, b = (set(pairwise(each)) for each in words)
    # Notes on two patients can come from one template, and then only ages and measurements tell them apart.
    x, y = ({word for word in each if word.isdigit()} for each in words)
    return len(a & b) > _TWIN_OVERLAP * len(a | b) and (x <= y or y <= x)
