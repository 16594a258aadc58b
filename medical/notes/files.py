"""From a path to its text."""

import re
from pathlib import Path

import ftfy

from minirl import InputError

MAX_FILE_BYTES = 200_000_000


def read_bytes(path: Path) -> bytes:
    data = bytearray()
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):  # a pipe has no size until it has been read
                data += chunk
                check_size(path, len(data))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return bytes(data)


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES / 1e6:g} MB. Use a part of it.")


def decode(path: Path, data: bytes) -> str:
    """The text, with no byte-order mark and with every line ending in a line feed alone."""
    not_text = InputError(f"{path} is not a text file that can be read. Save it as CSV or plain text, in UTF-8.")
    try:
        text, _ = ftfy.guess_bytes(data)
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return re.sub(r"\r+\n?", "\n", text.replace("\ufeff", ""))
