"""Telling a whole checkpoint from a damaged one. Damaged weights often load, and train on as if nothing were wrong."""

import hashlib
import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from minirl.errors import InputError
from minirl.model.adapter_folder import CONFIG, WEIGHTS
from minirl.model.files import read_json
from minirl.model.roles import ROLES, stored_roles
from minirl.runs.disk import to_json

CHECKSUMS, OPTIMIZER, GAME_STATE = "checksums.json", "optimizer.safetensors", "game_state.json"


def write_checksums(folder: Path) -> None:
    """Only the tensors and the game's state get one. People edit the others, to name a base model that has moved."""
    files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    sums = {
        name: _sha256(path) if name.endswith((".safetensors", GAME_STATE)) else None for name, path in files.items()
    }
    (folder / CHECKSUMS).write_text(to_json(sums, indent=2), encoding="utf-8")


def find_damage(folder: Path, with_optimizer: bool = True, with_roles: bool = True) -> str | None:
    """What is wrong with the checkpoint, as a sentence. With no checksums, its tensor files need only open.

    The game's state counts with the optimizers, since only a resume reads them.
    """
    try:
        sums = read_json(folder / CHECKSUMS) if (folder / CHECKSUMS).exists() else {}
    except InputError as error:
        return str(error)
    names = {*sums, *(path.name for path in folder.glob("*.safetensors")), OPTIMIZER}
    if names == {OPTIMIZER}:
        return f"{folder} has no weights."
    names |= {f"{ROLES}/{role}/{name}" for role in stored_roles(folder) for name in (CONFIG, WEIGHTS, OPTIMIZER)}
    names |= {path.name for path in folder.glob(GAME_STATE)}
    if not with_optimizer:
        names = {name for name in names if Path(name).name not in (OPTIMIZER, GAME_STATE)}
    if not with_roles:
        names = {name for name in names if not name.startswith(f"{ROLES}/")}
    for name in sorted(names):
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
