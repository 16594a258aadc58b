"""Rows in MEDEC's format: numbered sentences, a flag, and the number and correction of the wrong sentence.

MedErrBench has the same columns, with its sentences on one line. MedRECT numbers them "1.", "2.", and so on.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from medical.notes.entry import Entry, clean_entry, flawed_entry
from medical.notes.error_types import error_type_name
from medical.notes.note import Note, normalise
from medical.notes.rows import Row
from medical.notes.rules import ReaderRules

COLUMNS = ("Sentences", "Error Flag", "Error Sentence ID", "Corrected Sentence")

_FIRST_NUMBER = re.compile(r"(?:0|[01](?P<mark>[.):]))(?=\s)")  # a bare 1 may mean that sentence 0 was lost
_NUMBER = r"(?:(?P<margin>^[ \t]*)|(?<=\s))(?P<number>(?P<digits>[0-9]+){mark})(?!\S)(?=\s*(?P<next>\S*))"
_NO_APOSTROPHES = str.maketrans("", "", "'\u2019")  # MedErrBench drops them from "Sentences" alone


@dataclass(frozen=True)
class _Number:
    """A whole number in the "Sentences" cell, which may be a sentence's or the note's own."""

    start: int
    end: int
    opens_line: bool
    in_text: bool  # the "Text" cell has it too, before the same word


def is_medec(row: Row) -> bool:
    return all(row.has(name) for name in COLUMNS)


def is_mederrbench(row: Row) -> bool:
    return is_medec(row) and row.has("Reasoning Type")


def is_numbered(row: Row) -> bool:
    return bool(re.match(r"0\s", row.text("Sentences")))


def medec_entry(row: Row, note_id: str, rules: ReaderRules) -> Entry:
    sentences = numbered_sentences(row)
    index = _error_index(row, len(sentences))
    if index is None:
        return clean_entry(Note(note_id, sentences))
    correction = normalise(row.text("Corrected Sentence")) or None
    error_type = error_type_name(row.text("Error Type")) or None
    written = str(row.value("Corrected Sentence")) if correction else None
    flawed = Note(note_id, sentences, index, correction, error_type, written_correction=written)
    quoted = row.text("Error Sentence")
    if not rules.same(quoted, sentences[index]) and not rules.same(quoted, ""):
        return Entry((flawed,), skipped='with an "Error Sentence" that is not the numbered one')
    return flawed_entry(flawed, rules.same)


def _error_index(row: Row, count: int) -> int | None:
    index, flag = row.integer("Error Sentence ID"), row.flag("Error Flag")
    first = int(_first_number(row)[0][0])
    if flag is None:
        raise row.error('"Error Flag" is empty, not 0 or 1')
    if not flag:
        if index not in (None, -1, first - 1):
            raise row.error(f'"Error Flag" is 0, but "Error Sentence ID" is {index}, not -1')
        return None
    if index is None or not first <= index < first + count:
        raise row.error(
            f'"Error Sentence ID" is {"empty" if index is None else index}, '
            f"but the note is flagged and has {count} sentences ({first} to {first + count - 1})"
        )
    return index - first


def _first_number(row: Row) -> re.Match[str]:
    if match := _FIRST_NUMBER.match(row.text("Sentences")):
        return match
    raise row.error('"Sentences" must hold "<number> <sentence>" on each line, starting at 0, or at "1." with its stop')


def numbered_sentences(row: Row) -> tuple[str, ...]:
    """The sentences under the file's own numbers, on which its labels depend."""
    first = _first_number(row)
    cell, plain = row.text("Sentences"), row.text("Text")
    numbers = _numbers(cell, plain, first["mark"] or "")
    sentences: list[str] = []
    start = first.end()
    while True:
        wanted = int(first[0][0]) + len(sentences) + 1
        candidates, later = ([each for each in numbers[str(n)] if each.start >= start] for n in (wanted, wanted + 1))
        number = _choose(candidates, allow_mid_line=bool(plain) or any(each.opens_line for each in later))
        if not number:
            break
        sentences.append(normalise(cell[start : number.start]))
        start = number.end
    if any(each.opens_line and not each.in_text for each in later):
        raise row.error(f'"Sentences" has no sentence {wanted}')
    return (*sentences, normalise(cell[start:]))


def _numbers(cell: str, plain: str, mark: str) -> defaultdict[str, list[_Number]]:
    word_pairs = set(pairwise([*plain.translate(_NO_APOSTROPHES).split(), ""]))
    numbers = defaultdict(list)
    for match in re.finditer(_NUMBER.format(mark=re.escape(mark)), cell, re.MULTILINE):
        in_text = (match["number"], match["next"].translate(_NO_APOSTROPHES)) in word_pairs
        numbers[match["digits"]].append(_Number(*match.span("number"), match["margin"] is not None, in_text))
    return numbers


def _choose(candidates: list[_Number], allow_mid_line: bool) -> _Number | None:
    # A sentence can run on to a line such as "12 mg/dL", and a sentence's number can sit mid-line.
    if opening := [each for each in candidates if each.opens_line]:
        return next((each for each in opening if not each.in_text), opening[0])
    return next((each for each in candidates if not each.in_text), None) if allow_mid_line else None
