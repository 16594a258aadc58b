"""From a file or a folder to its notes and cases."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from medical.notes import listing, medec, pairs, plain
from medical.notes.columns import KNOWN_KEYS, parse_columns, rename
from medical.notes.csv_rows import csv_rows, find_header
from medical.notes.download import FILES, blob_id, is_official
from medical.notes.entry import Entry
from medical.notes.files import decode, read_bytes
from medical.notes.json_rows import json_rows, looks_like_json
from medical.notes.note import CATEGORIES
from medical.notes.note_file import NoteFile, gather
from medical.notes.rows import ID_COLUMNS, BadRowError, Row, column_key
from medical.notes.twins import join_twins
from minirl import InputError

_CATEGORIES = {column_key(name): name for name in CATEGORIES}
_LABELLED_LAYOUTS = (*zip(pairs.FLAWED, pairs.CLEAN, strict=True), medec.COLUMNS)
_NOTE_NAMES = {"text", "error_note", "clean_note", "sentences"}

Reader = Callable[[Row, str], Entry]


def read_notes(path: str | Path, columns: str | None = None, skip_bad_rows: bool = False) -> NoteFile:
    """Read MEDEC rows, pairs, plain notes or a printed listing. `columns` is like "text=Body,id=MRN"."""
    path, mapping = Path(path).expanduser(), parse_columns(columns)
    if path.is_dir():
        data, (rows, skips) = b"", plain.folder_rows(path)
    else:
        data, skips = read_bytes(path), []
        rows = _file_rows(path, decode(path, data), mapping)
    if not rows:
        raise InputError(f"{path} holds no notes. Give a MEDEC file, pairs of notes, or plain notes.")
    # Users can mend their own files, but not the official ones, whose checksums are pinned.
    entries = join_twins(_entries(rows, "text" in mapping, skip_bad_rows or is_official(data)))
    file = gather(entries + skips, is_official_test=blob_id(data) == FILES["test"][1])
    if not file.cases:
        raise InputError(f"{path} has no usable case: skipped {file.skip_report}. Fix those rows.")
    return file


def _file_rows(path: Path, text: str, mapping: dict[str, str]) -> list[Row]:
    keys, suffix = KNOWN_KEYS | set(map(column_key, mapping.values())), path.suffix.lower()
    if suffix in (".jsonl", ".json", ".ndjson") or looks_like_json(text):
        rows = json_rows(path, text, keys)
    else:
        header = find_header(text, keys)
        # Spreadsheets save tables as .txt too, but a line of prose can hold the word "text" between commas.
        is_table = header.known > 1 or (header.known and (header.delimiter == "\t" or not header.title_lines))
        if suffix == ".txt" and not is_table:
            return [Row(path, "", {"id": path.stem, "text": text})] if text.strip() else []
        rows = list(csv_rows(path, text, header))
    return rows if not rows or _is_for_another_file(mapping, rows[0]) else rename(rows, mapping)


def _is_for_another_file(mapping: dict[str, str], row: Row) -> bool:
    """One --columns serves all of a command's files, such as a user's own notes and MEDEC beside them."""
    return bool(_NOTE_NAMES & set(mapping) and not any(map(row.has, mapping.values())) and _labelled_reader(row))


def _entries(rows: list[Row], text_chosen: bool, skip_bad_rows: bool) -> Iterator[Entry]:
    if not any(_reader(row, text_chosen) for row in rows) and (whole := [row for row in rows if not row.fault]):
        raise InputError(
            f'{whole[0].place}: {_lack(whole[0])}. Notes need a "text" column, or "error_note" and "clean_note", or '
            "MEDEC's columns. Map your own names with --columns, as in --columns text=Body."
        )
    for number, row in enumerate(rows, 1):
        try:
            entry = _entry(row, f"note-{number}", text_chosen)
        except BadRowError as error:
            if not skip_bad_rows:
                raise InputError(f"{error} Fix it or pass --skip-bad-rows.") from None
            entry = Entry(skipped="that cannot be read")
        yield replace(entry, where=row.where or row.path.name)


def _entry(row: Row, default_id: str, text_chosen: bool) -> Entry:
    reader = _reader(row, text_chosen)
    if not reader:
        raise row.error(row.fault or _lack(row))
    written = row.text("game_category")
    category = _CATEGORIES.get(column_key(written))
    if written and not category:
        raise row.error(f'"game_category" is {written[:40]!r}, not one of {", ".join(CATEGORIES)}')
    entry = reader(row, row.text(*ID_COLUMNS) or default_id)
    return replace(entry, case=replace(entry.case, category=category)) if entry.case else entry


def _reader(row: Row, text_chosen: bool) -> Reader | None:
    if reader := _labelled_reader(row):
        return reader
    # Labels with a column missing must not pass for plain notes: the flawed ones would be taken as sound.
    has_labels = any(map(row.has, (*pairs.FLAWED, *pairs.CLEAN, *medec.COLUMNS[1:])))
    return plain.plain_entry if row.has("text") and (text_chosen or not has_labels) else None


def _labelled_reader(row: Row) -> Reader | None:
    if listing.is_listed(row):
        return listing.listed_entry
    if medec.is_medec(row):
        return medec.medec_entry
    return pairs.pair_entry if pairs.is_pair(row) else None


def _lack(row: Row) -> str:
    for names in _LABELLED_LAYOUTS:
        if any(map(row.has, names)):
            return "lacks " + ", ".join(f'"{name}"' for name in names if not row.has(name))
    return f"unknown columns ({', '.join(row.cells)[:120]})"
