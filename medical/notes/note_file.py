"""All that a file gives: cases for training, and notes for scoring."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from medical.notes.entry import Entry
from medical.notes.note import Case, Note, unique_ids
from medical.notes.rows import first_few


@dataclass(frozen=True)
class NoteFile:
    cases: tuple[Case, ...]  # for training; their ids are unique
    notes: tuple[Note, ...]  # for scoring; in the file's order, under the file's ids
    skipped: dict[str, int]  # rows that gave no case, by a reason worded to follow the number
    case_ids: tuple[str, ...]  # one for each of `notes`
    is_medec_test: bool  # holds notes of MEDEC's test set, which must never choose a checkpoint
    skip_report: str = field(default="", compare=False)  # `skipped` in words, with the first few places
    remarks: tuple[str, ...] = field(default=(), compare=False)  # any encoding but UTF-8, and any text not read

    @staticmethod
    def of(cases: Iterable[Case]) -> "NoteFile":
        """Each case gives its flawed note, if it has one, and then its twin or else its clean note."""
        return gather([Entry((case.flawed, case.seed) if case.flawed else (case.seed,), case) for case in cases])


def gather(entries: Sequence[Entry], is_official_test: bool = False) -> NoteFile:
    kept = [entry for entry in entries if entry.notes]
    # Groups are formed by case id, so two cases under one id would share a baseline.
    ids = unique_ids((entry.case or entry.notes[0]).id for entry in kept)
    named = list(zip(ids, kept, strict=True))
    notes = tuple(note for entry in kept for note in entry.notes)
    skipped = dict(Counter(entry.skipped for entry in entries if entry.skipped))
    return NoteFile(
        cases=tuple(replace(entry.case, id=name) for name, entry in named if entry.case),
        notes=notes,
        skipped=skipped,
        case_ids=tuple(name for name, entry in named for _ in entry.notes),
        is_medec_test=is_official_test or any(note.id.lower().startswith("ms-test-") for note in notes),
        skip_report=", ".join(f"{count} {reason} ({_places(entries, reason)})" for reason, count in skipped.items()),
    )


def _places(entries: Sequence[Entry], reason: str) -> str:
    return first_few([entry.where for entry in entries if entry.skipped == reason])
