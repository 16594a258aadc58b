"""Submission files: `<id> <flag> <sentence number or -1> <correction or NA>` on each line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medical.evaluation.scorer import NO_CORRECTION, Line, Prediction, line_of
from medical.notes import Note, normalise
from medical.notes.files import decode, read_bytes
from medical.notes.note import unique_ids
from minirl import InputError

LAYOUT = "<id> <flag> <sentence number or -1> <correction or NA>"

# One separator between fields, as the official scorer demands. It also limits ids to MEDEC's characters, which would
# shut out a user's own notes and changes nothing for MEDEC's.
_LINE = re.compile(r"(\S+)\s([0-9]+)\s(-?[0-9]+)\s(.+)")


@dataclass(frozen=True)
class Submission:
    lines: list[Line | None]  # one for each note
    ignored: dict[str, list[int]]  # line numbers, by a reason worded to follow "lines"


def write_submission(path: str | Path, notes: Sequence[Note], predictions: Sequence[Prediction]) -> None:
    text = ""
    for name, prediction in zip(_ids(notes), predictions, strict=True):
        if line := line_of(prediction):
            correction = line.correction if line.correction == NO_CORRECTION else f'"{line.correction}"'
            text += f"{name} {line.flag} {line.sentence_id} {correction}\n"
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def read_submission(path: Path, notes: Sequence[Note]) -> Submission:
    lines: dict[str, Line | None] = dict.fromkeys(_ids(notes))
    numbers: dict[str, int] = {}
    ignored: dict[str, list[int]] = {}
    for number, text in enumerate(decode(path, read_bytes(path)).split("\n"), 1):
        if not text.strip():
            continue
        match = _LINE.fullmatch(text.strip())
        if not match:
            ignored.setdefault(f'that are not "{LAYOUT}" with single spaces', []).append(number)
        elif match[1] not in lines:
            ignored.setdefault("whose id is not in the data", []).append(number)
        else:
            if match[1] in numbers:
                ignored.setdefault("that a later line replaces", []).append(numbers[match[1]])
            lines[match[1]], numbers[match[1]] = Line(match[2], match[3], normalise(match[4])), number
    if not numbers:
        raise InputError(
            f'{path} has no line for any note in the data. Write "{LAYOUT}" on each line, '
            f"with ids such as {next(iter(lines))!r}."
        )
    return Submission(list(lines.values()), ignored)


def _ids(notes: Sequence[Note]) -> list[str]:
    """A line names its note in one word, so spaces become underscores and repeated ids are numbered."""
    return unique_ids("_".join(note.id.split()) for note in notes)
