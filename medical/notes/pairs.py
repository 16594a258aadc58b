"""Rows that hold a flawed note and its clean version, as running text."""

from medical.notes.entry import EMPTY, Entry, clean_entry, flawed_entry
from medical.notes.error_types import error_type_name
from medical.notes.note import Note
from medical.notes.rows import Row
from medical.notes.rules import ReaderRules
from medical.notes.sentences import find_swap, split_sentences

FLAWED = ("incorrect_note", "error_note")
CLEAN = ("correct_note", "clean_note")


def is_pair(row: Row) -> bool:
    return any(map(row.has, CLEAN)) and (any(map(row.has, FLAWED)) or _is_benign(row))


def pair_entry(row: Row, note_id: str, rules: ReaderRules) -> Entry:
    flawed, clean = row.text(*FLAWED), row.text(*CLEAN)
    unchanged = rules.same(flawed, clean)
    # Without the mark, two equal notes may as well both be the flawed one.
    if clean and (unchanged or not flawed) and _is_benign(row):
        return clean_entry(Note(note_id, split_sentences(clean, rules.splitter)))
    if not flawed or not clean:
        return EMPTY
    if unchanged:
        return Entry(skipped="with a correction that changes nothing")
    swap = find_swap(flawed, clean, row.text("error_sentence"), row.text("corrected_sentence"), rules.splitter)
    if swap is None:
        return Entry(skipped="with a change that is not a swap of one sentence")
    error_type = error_type_name(row.text("error_type")) or None
    note = Note(note_id, swap.sentences, swap.index, swap.correction, error_type)
    entry = flawed_entry(note, rules.same)
    return Entry((note, entry.case.clean), entry.case) if entry.case else entry


def _is_benign(row: Row) -> bool:
    return "benign" in str(row.value("game_category")).lower()
