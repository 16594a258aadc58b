"""What one row of a file gives, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass

from medical.notes.note import Case, Note
from medical.notes.substance import same_substance


@dataclass(frozen=True)
class Entry:
    notes: tuple[Note, ...] = ()
    case: Case | None = None
    skipped: str | None = None  # why there is no case, worded to follow a number
    where: str = ""  # "row 14"


EMPTY = Entry(skipped="with an empty note")


def clean_entry(note: Note) -> Entry:
    return Entry((note,), Case(note.id, note))


def flawed_entry(flawed: Note, same: Callable[[str, str], bool] = same_substance) -> Entry:
    """The case that a flawed note and its correction make."""
    index, correction = flawed.error_sentence_id, flawed.correction
    if index is None or not correction:
        return Entry((flawed,), skipped="with no correction")
    if same(correction, flawed.sentences[index]):
        return Entry((flawed,), skipped="with a correction that changes nothing")
    clean = Note(f"{flawed.id}-clean", flawed.replacing(index, correction))
    return Entry((flawed,), Case(flawed.id, clean, flawed))
