"""The rows of a Parquet file."""

from pathlib import Path

from medical.notes.files import check_size
from medical.notes.grid import header_keys
from medical.notes.rows import Row, Table
from minirl import InputError


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1\x15") or data.endswith(b"\0PAR1")


def parquet_table(path: Path, data: bytes) -> Table:
    try:
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise InputError(f"{path} is a Parquet file, which needs pyarrow. Run: pip install pyarrow") from None
    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
        check_size(path, table.nbytes)
        columns = [column.to_pylist() for column in table.columns]
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Copy or export it again.") from None
    keys = header_keys(str(path), table.column_names)
    records = enumerate(zip(*columns, strict=True), 1)
    return Table([Row(path, f"row {number}", dict(zip(keys, cells, strict=False))) for number, cells in records])
