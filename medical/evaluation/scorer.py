"""What the official MEDIQA-CORR 2024 scorer gives each note."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medical.evaluation.rouge import rouge1
from medical.notes import Note, normalise
from minirl import InputError

NO_CORRECTION = "NA"


@dataclass(frozen=True)
class Prediction:
    flag: bool | None  # None: the reply was malformed
    sentence_id: int | None = None
    correction: str | None = None
    aided: bool = False  # its form had slipped, and was mended


@dataclass(frozen=True)
class Line:
    """A submission's fields for one note. The official scorer compares them as text, so "013" is not sentence 13."""

    flag: str
    sentence_id: str
    correction: str


class Score(NamedTuple):
    flag_accuracy: float
    sentence_accuracy: float
    rouge1_composite: float


def line_of(prediction: Prediction) -> Line | None:
    """A malformed reply has no line, which is wrong whatever the note."""
    if prediction.flag is None:
        return None
    if not prediction.flag:
        return Line("0", "-1", NO_CORRECTION)
    return Line("1", _number(prediction.sentence_id), normalise(prediction.correction or "") or NO_CORRECTION)


def score_notes(notes: Sequence[Note], lines: Sequence[Line | None]) -> list[Score]:
    if unlabelled := [note.id for note in notes if not note.labelled]:
        raise InputError(
            f"{len(unlabelled)} of {len(notes)} notes have no label (the first is {unlabelled[0]!r}), so they cannot "
            "be scored. Give a MEDEC file or a file of pairs."
        )
    return [_score(note, line) if line else Score(0, 0, 0) for note, line in zip(notes, lines, strict=True)]


def _score(note: Note, line: Line) -> Score:
    reference = note.written_correction or note.correction or NO_CORRECTION
    # The quotes go, but one character always stays.
    candidate = NO_CORRECTION if line.flag == "0" else line.correction.strip('"') or '"'
    return Score(
        line.flag == str(int(note.has_error)),
        line.sentence_id == _number(note.error_sentence_id),
        candidate == reference if NO_CORRECTION in (candidate, reference) else rouge1(candidate, reference),
    )


def _number(sentence_id: int | None) -> str:
    return str(-1 if sentence_id is None else sentence_id)
