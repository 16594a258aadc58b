"""The rows of a CSV or TSV file, however it was saved."""

import csv
import io
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from medical.notes.rows import Row, column_key, repeated_name
from minirl import InputError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\0"  # in no text, so commas in a lone column need no quotes
_TITLE_LINES = 20


@dataclass(frozen=True)
class Header:
    title_lines: int
    delimiter: str
    known: int  # how many of its columns are ones that the readers use


def find_header(text: str, known_keys: Set[str]) -> Header:
    """The first line to name two known columns, else the first to name one, else the first that is not blank."""
    lines = text.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    keys = [[key for cell in re.split(f"[{_DELIMITERS}]", line) if (key := column_key(cell))] for line in lines]
    known = [len(known_keys & set(each)) for each in keys]
    first = next((at for at, each in enumerate(keys) if each), 0)
    index = max(range(first, len(lines)), key=lambda at: min(known[at], 2))
    if known[index] == 1 and len(keys[first]) >= max(2, len(keys[index])):
        index = first  # too wide for a title: it is a header of unknown names, and a cell below it says "text"
    line = re.sub(r'"[^"]*"', "", lines[index])
    return Header(index, max(_ONE_COLUMN + _DELIMITERS, key=line.count), known[index])


def csv_rows(path: Path, text: str, header: Header) -> Iterator[Row]:
    *_, table = text.split("\n", header.title_lines)
    csv.field_size_limit(max(csv.field_size_limit(), len(table)))
    lines = io.StringIO(table)
    keys: list[str] = []
    number = header.title_lines  # rows are counted as a spreadsheet shows them, not by line
    try:
        for cells in csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True):
            number += 1
            where = f"row {number}"
            if not any(cell.strip() for cell in cells):
                continue
            if not keys:
                keys = _header_keys(f"{path}, {where}", cells)
            elif any(cell.strip() for cell in cells[len(keys) :]):
                fault = f"{len(cells)} cells under {len(keys)} columns (a cell with {header.delimiter!r} needs quotes)"
                yield Row(path, where, {}, fault)
            elif len(cells) < len(keys) and lines.tell() == len(table) and not table.endswith("\n"):
                yield Row(path, where, {}, "the file ends mid-row, so it may be cut short")
            elif any(column_key(cell) != key for cell, key in zip(cells, keys, strict=False)):  # not the header again
                yield Row(path, where, dict.fromkeys(keys) | dict(zip(keys, cells, strict=False)))
    except csv.Error as error:
        # Nothing shows where the next row begins, so this one cannot be skipped.
        raise InputError(
            f"{path}, row {number + 1}: not valid CSV ({error}). Look for an unclosed quote or a file cut short."
        ) from None


def _header_keys(place: str, names: list[str]) -> list[str]:
    keys = [column_key(name) for name in names]
    while len(keys) > 1 and not names[len(keys) - 1].strip():  # or a stray delimiter would lose the end of a note
        keys.pop()
    if twice := repeated_name(keys):
        raise InputError(f"{place}: columns {twice[0]} and {twice[1]} have the same name. Rename one.")
    return keys
