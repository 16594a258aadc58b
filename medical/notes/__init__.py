"""Clinical notes: their types, the files that they come in, and the MEDEC download."""

from medical.notes.download import download_medec
from medical.notes.error_types import error_type_name
from medical.notes.note import Case, Note, normalise
from medical.notes.note_file import NoteFile
from medical.notes.read import read_notes
from medical.notes.rules import READER_VERSION
from medical.notes.substance import same_substance

__all__ = [
    "READER_VERSION",
    "Case",
    "Note",
    "NoteFile",
    "download_medec",
    "error_type_name",
    "normalise",
    "read_notes",
    "same_substance",
]
