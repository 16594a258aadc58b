"""Notes with no labels: a `text` column, a .txt file, or a folder of them."""

import os
from pathlib import Path

from medical.notes import medec
from medical.notes.entry import EMPTY, Entry, clean_entry
from medical.notes.files import check_size, decode, read_bytes
from medical.notes.note import Note
from medical.notes.rows import Row
from medical.notes.sentences import split_sentences
from minirl import InputError


def plain_entry(row: Row, note_id: str) -> Entry:
    # MEDEC without its labels still has the sentence numbers that a submission must use.
    sentences = medec.numbered_sentences(row) if medec.is_numbered(row) else split_sentences(row.text("text"))
    return clean_entry(Note(note_id, sentences, labelled=False)) if sentences else EMPTY


def folder_rows(folder: Path) -> tuple[list[Row], list[Entry]]:
    """A row for each .txt file at any depth, and a skip for each other file. Hidden names are passed over."""
    names = sorted(path.relative_to(folder) for path in _files(folder))
    notes = [name for name in names if name.suffix.lower() == ".txt"]
    if not notes:
        raise InputError(f"{folder} is a folder with no .txt files. Give a folder of notes, or one file of them.")
    check_size(folder, sum((folder / name).stat().st_size for name in notes if (folder / name).is_file()))
    others = [name for name in names if name.suffix.lower() != ".txt"]
    skips = [Entry(skipped="with a name that does not end in .txt", where=str(name)) for name in others]
    return [_file_row(folder, name) for name in notes], skips


def _files(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path.")

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if os.path.islink(Path(parent, name))]  # not followed, so they are counted
        found += [Path(parent, name) for name in names + links if not name.startswith(".")]
    return found


def _file_row(folder: Path, name: Path) -> Row:
    path = folder / name
    try:
        if not path.is_file():
            return Row(folder, str(name), {}, "not an ordinary file")
        return Row(folder, str(name), {"id": name.with_suffix("").as_posix(), "text": decode(path, read_bytes(path))})
    except InputError:
        return Row(folder, str(name), {}, "not a text file that can be read")
