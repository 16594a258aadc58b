"""From the cells of a CSV file or a sheet to rows with named columns."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from medical.notes.rows import Row, column_key, repeated_name
from minirl import InputError

TITLE_ROWS = 20


@dataclass(frozen=True)
class GridRow:
    where: str
    cells: Sequence[str]
    may_be_cut: bool = False  # the file ends here, with no line end


def header_index(grid: Sequence[Sequence[str]], known_keys: Set[str]) -> int:
    """The first row to name two known columns, else the first to name one, else the first that is not blank."""
    keys = [[key for cell in cells if (key := column_key(cell))] for cells in grid[:TITLE_ROWS]]
    known = [len(known_keys & set(each)) for each in keys]
    first = next((at for at, each in enumerate(keys) if each), 0)
    index = max(range(first, len(keys)), key=lambda at: min(known[at], 2))
    if known[index] == 1 and len(keys[first]) >= max(2, len(keys[index])):
        return first  # too wide for a title: it is a header of unknown names, and a cell below it says "text"
    return index


def title_remarks(title: Iterable[str], place: str = "") -> tuple[str, ...]:
    """Tell of the lines above the header, which no note holds."""
    count = sum(bool(column_key(line)) for line in title)
    lines = "1 line" if count == 1 else f"{count} lines"
    return (f"{lines} above the header{place} not read",) if count else ()


def grid_rows(path: Path, grid: Iterable[GridRow], too_wide_advice: str = "") -> Iterator[Row]:
    """The first row that is not blank is the header."""
    keys: list[str] = []
    for row in grid:
        where, cells = row.where, row.cells
        if not any(cell.strip() for cell in cells):
            continue
        if not keys:
            keys = header_keys(f"{path}, {where}", cells)
        elif any(cell.strip() for cell in cells[len(keys) :]):
            yield Row(path, where, {}, f"{len(cells)} cells under {len(keys)} columns{too_wide_advice}")
        elif len(cells) < len(keys) and row.may_be_cut:
            yield Row(path, where, {}, "the file ends mid-row, so it may be cut short")
        elif any(column_key(cell) != key for cell, key in zip(cells, keys, strict=False)):  # not the header again
            yield Row(path, where, dict.fromkeys(keys) | dict(zip(keys, cells, strict=False)))


def header_keys(place: str, names: Sequence[str]) -> list[str]:
    keys = [column_key(name) for name in names]
    while len(keys) > 1 and not names[len(keys) - 1].strip():  # or a stray delimiter would lose the end of a note
        keys.pop()
    if twice := repeated_name(keys):
        raise InputError(f"{place}: columns {twice[0]} and {twice[1]} have the same name. Rename one.")
    return keys
