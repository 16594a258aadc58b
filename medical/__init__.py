"""A self-play game that teaches a model to find errors in clinical notes."""

from medical.evaluation.assessor import Assessor, check, evaluate, load_assessor
from medical.evaluation.checking import Finding
from medical.judge import Question
from medical.notes import Case, Note, NoteFile, download_medec, read_notes
from medical.report import write_report
from medical.training.settings import PRESETS, Settings
from medical.training.trainer import train

__all__ = [
    "PRESETS",
    "Assessor",
    "Case",
    "Finding",
    "Note",
    "NoteFile",
    "Question",
    "Settings",
    "check",
    "download_medec",
    "evaluate",
    "load_assessor",
    "read_notes",
    "train",
    "write_report",
]
