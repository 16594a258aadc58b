"""Rows in MEDEC's format: numbered sentences, a flag, and the number and correction of the wrong sentence."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from medical.notes.entry import Entry, flawed_entry
from medical.notes.error_types import error_type_name
from medical.notes.note import Case, Note, normalise
from medical.notes.rows import Row
from medical.notes.text import wording

COLUMNS = ("Sentences", "Error Flag", "Error Sentence ID", "Corrected Sentence")

# In the validation set, twins share over 0.6 of their word pairs and other notes at most a third.
_TWIN_OVERLAP = 0.5


def is_medec(row: Row) -> bool:
    return all(row.has(name) for name in COLUMNS)


def medec_entry(row: Row, default_id: str) -> Entry:
    note_id, sentences = row.text("Text ID") or default_id, _numbered_sentences(row)
    index = _error_index(row, len(sentences))
    if index is None:
        clean = Note(note_id, sentences)
        return Entry((clean,), Case(note_id, clean))
    correction = normalise(row.text("Corrected Sentence")) or None
    error_type = error_type_name(row.text("Error Type")) or None
    written = row.written("Corrected Sentence") if correction else None
    flawed = Note(note_id, sentences, index, correction, error_type, written_correction=written)
    if wording(row.text("Error Sentence")) not in ("", wording(sentences[index])):
        return Entry((flawed,), skipped='with an "Error Sentence" that is not the numbered one')
    return flawed_entry(flawed)


def join_twins(entries: Iterable[Entry]) -> list[Entry]:
    """Move each clean row into the case directly before it, if it tells of the same patient."""
    joined: list[Entry] = []
    for entry in entries:
        last, case = joined[-1].case if joined else None, entry.case
        if last and last.flawed and not last.twin and case and not case.flawed and _same_case(last.clean, case.clean):
            joined[-1] = Entry(joined[-1].notes + entry.notes, replace(last, twin=case.clean))
        else:
            joined.append(entry)
    return joined


def _same_case(first: Note, second: Note) -> bool:
    words = [re.findall(r"\w+", " ".join(note.sentences).casefold()) for note in (first, second)]
    a, b = (set(pairwise(each)) for each in words)
    # Notes on two patients can come from one template, and then only ages and measurements tell them apart.
    x, y = ({word for word in each if word.isdigit()} for each in words)
    return len(a & b) > _TWIN_OVERLAP * len(a | b) and (x <= y or y <= x)


def _error_index(row: Row, count: int) -> int | None:
    index = row.integer("Error Sentence ID")
    flag = {"true": 1, "false": 0}.get(row.text("Error Flag").lower())
    flag = row.integer("Error Flag") if flag is None else flag
    if flag not in (0, 1):
        raise row.error(f'"Error Flag" is {"empty" if flag is None else flag}, not 0 or 1')
    if flag == 0:
        if index not in (None, -1):
            raise row.error(f'"Error Flag" is 0, but "Error Sentence ID" is {index}, not -1')
        return None
    if index is None or not 0 <= index < count:
        raise row.error(
            f'"Error Sentence ID" is {"empty" if index is None else index}, '
            f"but the note is flagged and has {count} sentences (0 to {count - 1})"
        )
    return index


def _numbered_sentences(row: Row) -> tuple[str, ...]:
    """The sentences under the file's own numbers, on which its labels depend."""
    cell, plain = row.text("Sentences"), normalise(row.text("Text"))
    if not re.match(r"0\s", cell):
        raise row.error('"Sentences" must hold "<number> <sentence>" on each line, starting at 0')
    sentences: list[str] = []
    start = 1
    while number := _find_number(cell, start, len(sentences) + 1, plain):
        sentences.append(normalise(cell[start : number.start()]))
        start = number.end()
    stray = _opening_a_line(len(sentences) + 2).search(cell, start)
    if stray and not _in_text(stray, plain):
        raise row.error(f'"Sentences" has no sentence {len(sentences) + 1}')
    return (*sentences, normalise(cell[start:]))


def _find_number(cell: str, start: int, number: int, plain: str) -> re.Match[str] | None:
    """Where the sentence with this number begins. `plain` is the note without numbers, or "" if the file has none."""
    # A sentence can run on to a line such as "12 mg/dL", and a number can sit mid-line.
    if at_line_start := list(_opening_a_line(number).finditer(cell, start)):
        return next((match for match in at_line_start if not _in_text(match, plain)), at_line_start[0])
    if not plain and not _opening_a_line(number + 1).search(cell, start):
        return None
    mid_line = re.compile(rf"(?<!\S){number}(?=\s)").finditer(cell, start)
    return next((match for match in mid_line if not _in_text(match, plain)), None)


def _opening_a_line(number: int) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*{number}(?!\S)", re.MULTILINE)


def _in_text(number: re.Match[str], plain: str) -> bool:
    """Whether the number and the word after it are the note's own words."""
    words = number.string[number.start() : number.end() + 40].split()[:2]
    return f" {' '.join(words)}" in plain
