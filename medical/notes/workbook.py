"""The rows of an Excel or OpenDocument workbook."""

import io
import re
from collections.abc import Set
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from medical.notes.grid import GridRow, grid_rows, header_index, title_remarks
from medical.notes.rows import Row, Table, column_key, first_few
from minirl import InputError

_CELL_LIMIT = 32_767  # Excel cuts a longer text without a word

Grid = list[list[str]]


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def workbook_table(path: Path, data: bytes, known_keys: Set[str]) -> Table:
    """The visible sheet that names the most known columns, and every other that names the same ones."""
    sheets, hidden = _sheets(path, data)
    headers = {name: header_index(grid, known_keys) for name, grid in sheets.items() if name not in hidden}
    known = {name: known_keys & set(map(column_key, sheets[name][at])) for name, at in headers.items()}
    chosen = [name for name in known if known[name] == max(known.values(), key=len)]

    rows: list[Row] = []
    remarks: list[str] = []
    for name in chosen:
        grid, top = sheets[name], headers[name]
        sheet = f" of sheet {name!r}" if len(sheets) > 1 else ""
        rows += grid_rows(path, (GridRow(f"row {at + 1}{sheet}", grid[at]) for at in range(top, len(grid))))
        remarks += title_remarks(map(" ".join, grid[:top]), sheet)
    if others := [repr(name) for name in sheets if name not in chosen]:
        remarks.append(f"sheets that are not read: {first_few(others)}")
    if cut := [row.where for row in rows if any(len(str(cell)) == _CELL_LIMIT for cell in row.cells.values())]:
        remarks.append(f"cells at Excel's limit of {_CELL_LIMIT:,} characters may be cut short ({first_few(cut)})")
    return Table(rows, tuple(remarks))


def _sheets(path: Path, data: bytes) -> tuple[dict[str, Grid], set[str]]:
    """Each sheet that is not empty, and the names of the hidden ones."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        cells = {sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False) for sheet in sheets}
    except CalamineError as error:
        raise InputError(
            f"{path} is not a text file or a workbook that can be read ({error}). "
            "Save it as .xlsx with no password, or as CSV or plain text."
        ) from None
    grids = {name: [[re.sub(r"\r+\n?", "\n", str(cell)) for cell in row] for row in cells[name]] for name in cells}
    hidden = {sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible}
    return {name: grid for name, grid in grids.items() if grid}, hidden
