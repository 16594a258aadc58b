"""Writing files that a crash cannot leave half done, in JSON that any reader accepts."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".*partial"  # matches what a killed process leaves of `replacing`


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent) + "\n"


def plain(value: Any) -> Any:
    """NaN and infinity become null, and an unknown object its text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write a file or a folder at the path that this gives. It then becomes `path`, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")  # two processes may write one path
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            flush(written)
        partial.replace(path)
        flush(path.parent)
    finally:
        remove(partial)


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Onto the disk itself, which is also when some file systems first say that they are full."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
