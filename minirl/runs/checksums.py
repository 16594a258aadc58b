"""Telling a whole checkpoint from a damaged one. Damaged weights often load, and train on as if nothing were wrong."""

import hashlib
import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from minirl.errors import InputError
from minirl.model.files import read_json
from minirl.runs.disk import to_json

CHECKSUMS, OPTIMIZER = "checksums.json", "optimizer.safetensors"


def write_checksums(folder: Path) -> None:
    """Only the tensors get one. People edit the small files, to name a base model that has moved."""
    files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    sums = {name: _sha256(path) if path.suffix == ".safetensors" else None for name, path in files.items()}
    (folder / CHECKSUMS).write_text(to_json(sums, indent=2), encoding="utf-8")


def find_damage(folder: Path, with_optimizer: bool = True) -> str | None:
    """What is wrong with the checkpoint, as a sentence. With no checksums, its tensor files need only open."""
    try:
        sums = read_json(folder / CHECKSUMS) if (folder / CHECKSUMS).exists() else {}
    except InputError as error:
        return str(error)
    names = {*sums, *(path.name for path in folder.glob("*.safetensors")), OPTIMIZER}
    if names == {OPTIMIZER}:
        return f"{folder} has no weights."
    for name in sorted(name for name in names if with_optimizer or Path(name).name != OPTIMIZER):
        if fault := _fault(folder / name, sums.get(name)):
            return f"{folder / name} {fault}."
    return None


def _fault(path: Path, expected: str | None) -> str | None:
    if not path.is_file():
        return "is missing"
    if expected:
        return None if _sha256(path) == expected else "is damaged: it has changed since it was saved"
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, framework="pt")
    except (SafetensorError, ValueError) as error:
        return f"is damaged ({error})"
    return None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
