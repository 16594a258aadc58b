"""Notes with no labels: a `text` column, a .txt file, or a folder of them."""

import os
from collections import defaultdict
from pathlib import Path

from medical.notes import medec
from medical.notes.entry import EMPTY, Entry, clean_entry
from medical.notes.files import check_size, decode_and_name, read_bytes
from medical.notes.note import Note
from medical.notes.rows import Row, Table, first_few
from medical.notes.rules import ReaderRules
from medical.notes.sentences import split_sentences
from minirl import InputError


def plain_entry(row: Row, note_id: str, rules: ReaderRules) -> Entry:
    # MEDEC without its labels still has the sentence numbers that a submission must use.
    if medec.is_numbered(row):
        sentences = medec.numbered_sentences(row)
    else:
        sentences = split_sentences(row.text("text"), rules.splitter)
    return clean_entry(Note(note_id, sentences, labelled=False)) if sentences else EMPTY


def folder_rows(folder: Path, encoding: str | None, rules: ReaderRules) -> tuple[Table, list[Entry]]:
    """A row for each .txt file at any depth, and a skip for each other file. Hidden names are passed over."""
    names = sorted(path.relative_to(folder) for path in _files(folder))
    notes = [name for name in names if name.suffix.lower() == ".txt"]
    if not notes:
        raise InputError(f"{folder} is a folder with no .txt files. Give a folder of notes, or one file of them.")
    check_size(folder, sum((folder / name).stat().st_size for name in notes if (folder / name).is_file()))
    others = [name for name in names if name.suffix.lower() != ".txt"]
    skips = [Entry(skipped="with a name that does not end in .txt", where=str(name)) for name in others]
    rows, encoded = [], defaultdict(list)
    for name in notes:
        row, used = _file_row(folder, name, encoding, rules)
        rows.append(row)
        if used:
            encoded[used].append(row.where)
    remarks = tuple(f"read as {used} ({first_few(files)})" for used, files in encoded.items())
    return Table(rows, remarks, has_columns=False), skips


def _files(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path.")

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if os.path.islink(Path(parent, name))]  # not followed, so they are counted
        found += [Path(parent, name) for name in names + links if not name.startswith(".")]
    return found


def _file_row(folder: Path, name: Path, encoding: str | None, rules: ReaderRules) -> tuple[Row, str | None]:
    """The row, and its encoding unless that is UTF-8."""
    path = folder / name
    try:
        if not path.is_file():
            return Row(folder, str(name), {}, "not an ordinary file"), None
        text, used = decode_and_name(path, read_bytes(path), encoding, rules.detect_encoding)
    except InputError:
        return Row(folder, str(name), {}, f"not a text file that can be read in {encoding or 'any encoding'}"), None
    return Row(folder, str(name), {"id": name.with_suffix("").as_posix(), "text": text}), used
