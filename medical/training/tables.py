"""Settings as a TOML or JSON file."""

import json
import tomllib
from pathlib import Path
from typing import Any

from medical.notes.files import decode, read_bytes
from minirl import InputError


def read_table(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    text = decode(path, read_bytes(path))
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    try:
        table = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not {'JSON' if is_json else 'TOML'}: {error}.") from error
    if not isinstance(table, dict):
        raise InputError(f"{path} must hold one JSON object.")
    return table
