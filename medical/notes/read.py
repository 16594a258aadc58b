"""From a file to its notes and cases."""

from collections.abc import Iterator
from pathlib import Path

from medical.notes import medec, pairs
from medical.notes.download import FILES, blob_id, is_official
from medical.notes.entry import Entry
from medical.notes.note_file import NoteFile, gather
from medical.notes.rows import Row, read_rows
from minirl import InputError

_FORMATS = "a MEDEC CSV or a JSON Lines file of pairs"


def read_notes(path: str | Path, columns: str | None = None, skip_bad_rows: bool = False) -> NoteFile:
    """Read a MEDEC CSV or a JSON Lines file of pairs."""
    path = Path(path).expanduser()
    data = _read_bytes(path)
    rows = read_rows(path, data, [*medec.COLUMNS, *(name for names in pairs.COLUMNS for name in names)])
    if not rows:
        raise InputError(f"{path} holds no notes. Give --data {_FORMATS}.")
    # Users can mend their own files, but not the official ones, whose checksums are pinned.
    entries = medec.join_twins(_entries(rows, skip_bad_rows or is_official(data)))
    file = gather(entries, is_official_test=blob_id(data) == FILES["test"][1])
    if not file.cases:
        raise InputError(f"{path} has no usable case: skipped {file.skip_report}.")
    return file


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --data one file: {_FORMATS}.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give --data {_FORMATS}.") from None


def _entries(rows: list[Row], skip_bad_rows: bool) -> Iterator[Entry]:
    for number, row in enumerate(rows, 1):
        if not medec.is_medec(row) and not pairs.is_pair(row):
            raise _unknown_columns(row)
        try:
            yield (medec.medec_entry if medec.is_medec(row) else pairs.pair_entry)(row, f"note-{number}")
        except InputError:
            if not skip_bad_rows:
                raise
            yield Entry(skipped="with labels that cannot be read")


def _unknown_columns(row: Row) -> InputError:
    for names in (*pairs.COLUMNS, medec.COLUMNS):
        if any(map(row.has, names)):
            missing = ", ".join(f'"{name}"' for name in names if not row.has(name))
            return InputError(f"{row.place} lacks {missing}. Add what is missing, or correct its name.")
    either = ", or ".join(f'"{flawed}" and "{clean}"' for flawed, clean in pairs.COLUMNS)
    return InputError(
        f"{row.place}: unknown columns ({', '.join(row.cells)[:120]}). "
        f"Name them {either}, or use MEDEC's: {', '.join(medec.COLUMNS)}."
    )
