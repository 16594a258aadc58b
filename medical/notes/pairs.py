"""Rows that hold a flawed note and its clean version, as running text."""

from medical.notes.entry import Entry, flawed_entry
from medical.notes.error_types import error_type_name
from medical.notes.note import Note
from medical.notes.rows import Row
from medical.notes.sentences import find_swap
from medical.notes.text import wording

COLUMNS = (("incorrect_note", "correct_note"), ("error_note", "clean_note"))


def is_pair(row: Row) -> bool:
    return any(row.has(flawed) and row.has(clean) for flawed, clean in COLUMNS)


def pair_entry(row: Row, default_id: str) -> Entry:
    flawed = next((text for name, _ in COLUMNS if (text := row.text(name))), "")
    clean = next((text for _, name in COLUMNS if (text := row.text(name))), "")
    if not flawed or not clean:
        return Entry(skipped="with an empty note")
    if wording(flawed) == wording(clean):
        return Entry(skipped="with a correction that changes nothing")
    swap = find_swap(flawed, clean, row.text("error_sentence"), row.text("corrected_sentence"))
    if swap is None:
        return Entry(skipped="with a change that is not a swap of one sentence")
    note_id = row.text("note_id") or row.text("id") or default_id
    error_type = error_type_name(row.text("error_type")) or None
    note = Note(note_id, swap.sentences, swap.index, swap.correction, error_type)
    entry = flawed_entry(note)
    return Entry((note, entry.case.clean), entry.case) if entry.case else entry
