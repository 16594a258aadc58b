"""One row of a table, or one JSON object, as named cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medical.notes.text import repair
from minirl import InputError

MAX_NOTE_CHARACTERS = 1_000_000
ID_COLUMNS = ("Text ID", "note_id", "id")

_NAMED = 5
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_UNUSABLE = re.compile(r"[\ud800-\udfff\0]")  # only a JSON escape can bring these in


class BadRowError(InputError):
    """A mistake in one row, which the rest of the file can do without."""


def column_key(name: str) -> str:
    """The same for "Text ID", "text_id" and "TextId"."""
    return re.sub(r"[\W_]", "", name.casefold())


def repeated_name(keys: Sequence[str]) -> tuple[int, int] | None:
    """The positions, from 1, of the first two columns with one name."""
    seen: dict[str, int] = {}
    for position, key in enumerate(keys, 1):
        if key and seen.setdefault(key, position) != position:
            return seen[key], position
    return None


@dataclass(frozen=True)
class Row:
    path: Path
    where: str  # "row 14"; empty if the row is the whole file
    cells: dict[str, object]  # by column_key
    fault: str | None = None  # why the row has no cells

    @property
    def place(self) -> str:
        return f"{self.path}, {self.where}" if self.where else str(self.path)

    def has(self, name: str) -> bool:
        return column_key(name) in self.cells

    def value(self, name: str) -> object:
        return self.cells.get(column_key(name))

    def text(self, *names: str) -> str:
        """The first of these cells that is not absent, empty or NA: repaired, and with its line breaks."""
        for name in names:
            value = self.value(name)
            if isinstance(value, list | dict):
                raise self.error(f'"{name}" is a JSON {"list" if isinstance(value, list) else "object"}, not text')
            if isinstance(value, bytes):
                raise self.error(f'"{name}" holds bytes, not text')
            text = re.sub(r"\A(-?\d+)\.0\Z", r"\1", str(value).strip())  # pandas writes the id 7 as 7.0
            if text.casefold() not in _NO_VALUE:
                self.check(name, text)
                return repair(text)
        return ""

    def check(self, name: str, text: str) -> None:
        if len(text) > MAX_NOTE_CHARACTERS:
            raise self.error(f'"{name}" has {len(text):,} characters, over the limit of {MAX_NOTE_CHARACTERS:,}')
        if match := _UNUSABLE.search(text):
            raise self.error(f'"{name}" holds {match[0]!a}, which is not a character of text')

    def integer(self, name: str) -> int | None:
        text = self.text(name)
        if not text:
            return None
        # Spreadsheets and pandas write 1 as 1.0, 1,0 or 1E+00.
        if match := re.fullmatch(r"([+-]?\d{1,9})([.,]0+)?([eE]\+?0+)?", text.replace("\N{MINUS SIGN}", "-")):
            return int(match[1])
        raise self.error(f'"{name}" is {text[:40]!r}, not a whole number')

    def flag(self, name: str) -> bool | None:
        word = self.text(name).lower()
        number = {"true": 1, "yes": 1, "false": 0, "no": 0}.get(word)
        number = self.integer(name) if number is None else number
        if number not in (None, 0, 1):
            raise self.error(f'"{name}" is {number}, not 0 or 1')
        return None if number is None else bool(number)

    def error(self, cause: str) -> BadRowError:
        return BadRowError(f"{self.place}: {cause}.")


@dataclass(frozen=True)
class Table:
    """The rows of a file or a folder."""

    rows: list[Row]
    remarks: tuple[str, ...] = ()  # how it was read, and which of its text is in no row
    has_columns: bool = True  # False for .txt notes, which --columns leaves alone


def first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMED], *["..."] * (len(names) > _NAMED)])
