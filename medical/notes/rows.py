"""A CSV or JSON Lines file as rows of named cells, however it was saved."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from medical.notes.files import decode
from medical.notes.text import repair
from minirl import InputError

_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


def column_key(name: str) -> str:
    """The same for "Text ID", "text_id" and "TextId"."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Row:
    place: str  # "notes.csv, row 14"
    cells: dict[str, object]  # by column_key

    def has(self, name: str) -> bool:
        return column_key(name) in self.cells

    def text(self, name: str) -> str:
        """The repaired cell with its line breaks, or "" if it is absent, empty or NA."""
        value = self.cells.get(column_key(name))
        if isinstance(value, list | dict):
            raise self.error(f'"{name}" is a JSON {"list" if isinstance(value, list) else "object"}, not text')
        if isinstance(value, float) and value.is_integer():  # pandas writes the id 7 as 7.0
            value = int(value)
        text = str(value).replace("\0", "").strip()
        return "" if text.casefold() in _NO_VALUE else repair(text)

    def written(self, name: str) -> str:
        return str(self.cells[column_key(name)])

    def integer(self, name: str) -> int | None:
        text = self.text(name)
        if not text:
            return None
        # Spreadsheets and pandas write 1 as 1.0, 1,0 or 1E+00.
        if match := re.fullmatch(r"([+-]?\d{1,9})([.,]0+)?([eE]\+?0+)?", text.replace("\N{MINUS SIGN}", "-")):
            return int(match[1])
        raise self.error(f'"{name}" is {text[:40]!r}, not a whole number')

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}. Fix it or remove it.")


def read_rows(path: Path, data: bytes, known_columns: Collection[str]) -> list[Row]:
    """Every row that is not blank. A CSV's header is the first line to name one of `known_columns`."""
    text = decode(path, data)
    if path.suffix.lower() in (".jsonl", ".json", ".ndjson") or text.lstrip().startswith("{"):
        return list(_json_rows(path, text))
    return list(_csv_rows(path, text, {column_key(name) for name in known_columns}))


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place, way_out = f"{path}, line {number}", "Write one JSON object a line."
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{place}: not valid JSON ({error.msg}, column {error.colno}). {way_out}") from None
        if not isinstance(record, dict):
            raise InputError(f"{place}: not a JSON object. {way_out}")
        yield Row(place, {column_key(name): value for name, value in record.items()})


def _csv_rows(path: Path, text: str, known_keys: set[str]) -> Iterator[Row]:
    title_lines, delimiter = _find_header(text, known_keys)
    *_, table = text.split("\n", title_lines)
    csv.field_size_limit(max(csv.field_size_limit(), len(table)))
    lines = io.StringIO(table)
    header: list[str] = []
    number = title_lines  # rows are counted as a spreadsheet shows them, not by line
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            keys = [column_key(cell) for cell in cells[: len(header) or None]]
            if not any(cell.strip() for cell in cells) or keys == header:  # joined files repeat the header
                continue
            place = f"{path}, row {number}"
            if not header:
                header = _checked_header(place, keys)
            elif any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{place}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around each cell that holds {delimiter!r}."
                )
            elif len(cells) < len(header) and lines.tell() == len(table) and not table.endswith("\n"):
                raise InputError(f"{place}: the file ends mid-row, so it may be cut short. Save or copy it again.")
            else:
                yield Row(place, dict.fromkeys(header) | dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: not valid CSV ({error}). Look for an unclosed quote or a file cut short."
        ) from None


def _find_header(text: str, known_keys: set[str]) -> tuple[int, str]:
    """How many lines come before the header, and its delimiter."""
    lines = text.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    for index, line in enumerate(lines):
        if len(known_keys & {column_key(cell) for cell in re.split(f"[{_DELIMITERS}]", line)}) > 1:
            return index, max(_DELIMITERS, key=line.count)
    return 0, max(_DELIMITERS, key=lines[0].count)


def _checked_header(place: str, keys: list[str]) -> list[str]:
    for index, key in enumerate(keys):
        if key and key in keys[:index]:
            raise InputError(f"{place}: columns {keys.index(key) + 1} and {index + 1} have the same name. Rename one.")
    return keys
