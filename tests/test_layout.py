"""Imports point one way, and no peer is needed at run time."""

import ast
from pathlib import Path

import minirl

ROOT = Path(__file__).parents[1]
PEERS = {"trl", "openrlhf", "vllm", "peft", "liger_kernel"}


def imports(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_library_knows_no_medicine_and_no_peer():
    packages = {name.partition(".")[0] for name in imports("minirl")}
    assert "torch" in packages and not packages & {"medical", *PEERS}


def test_the_game_uses_only_public_names_and_no_peer():
    names = set(imports("medical"))
    assert {name for name in names if name.startswith("minirl.")} <= {f"minirl.{name}" for name in minirl.__all__}
    assert "minirl.Episode" in names and not {name.partition(".")[0] for name in names} & PEERS
