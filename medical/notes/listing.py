"""The JSON objects that `python -m medical data` prints, which can be edited and read back."""

from typing import Any

from medical.notes.entry import EMPTY, Entry, clean_entry, flawed_entry
from medical.notes.error_types import error_type_name
from medical.notes.note import Note, normalise, reasoning_of
from medical.notes.note_file import NoteFile
from medical.notes.rows import Row
from medical.notes.rules import ReaderRules
from medical.notes.text import repair


def listing(file: NoteFile) -> list[dict[str, Any]]:
    categories = {case.id: case.category for case in file.cases}
    return [_record(note, categories.get(case_id)) for note, case_id in zip(file.notes, file.case_ids, strict=True)]


def _record(note: Note, category: str | None) -> dict[str, Any]:
    record = {
        name: getattr(note, name) for name in ("id", "sentences", "error_sentence_id", "correction", "error_type")
    }
    if not note.labelled:  # or it would come back as a note known to be clean
        record["labelled"] = False
    if reasoning := reasoning_of(note):
        record["reasoning"] = reasoning
    if category:
        record["game_category"] = category
    return record


def is_listed(row: Row) -> bool:
    return isinstance(row.value("sentences"), list)


def listed_entry(row: Row, note_id: str, rules: ReaderRules) -> Entry:
    sentences, index = _sentences(row), row.integer("error_sentence_id")
    correction = normalise(row.text("correction", "corrected_sentence")) or None
    if not sentences:
        return EMPTY
    if index in (None, -1):
        if correction or row.flag("error_flag"):
            raise row.error('the note has a correction or a flag, but no "error_sentence_id"')
        labelled = row.has("error_sentence_id") and row.flag("labelled") is not False
        return clean_entry(Note(note_id, sentences, labelled=labelled))
    if index not in range(len(sentences)):
        count = len(sentences)
        raise row.error(f'"error_sentence_id" is {index}, but the note has {count} sentences (0 to {count - 1})')
    error_type = error_type_name(row.text("error_type")) or None
    return flawed_entry(Note(note_id, sentences, index, correction, error_type), rules.same)


def _sentences(row: Row) -> tuple[str, ...]:
    sentences = row.value("sentences")
    if not isinstance(sentences, list) or not all(isinstance(sentence, str) for sentence in sentences):
        raise row.error('"sentences" must be a list of strings')
    row.check("sentences", " ".join(sentences))
    return tuple(normalise(repair(sentence)) for sentence in sentences)
