"""Which projections get a LoRA, named as peft's `target_modules` names them."""

import re
from collections.abc import Collection
from contextlib import suppress

from minirl.errors import InputError
from minirl.model.architecture import Architecture

ALL = "all-linear"

Targets = str | Collection[str]


def find_targets(targets: Targets, shape: Architecture) -> list[str]:
    """From "all-linear", from names such as "q_proj" in a list or between commas, or from a regular expression."""
    names = [name.strip() for name in targets.split(",")] if isinstance(targets, str) else list(targets)
    matches = [_named(name, shape) for name in names]
    if isinstance(targets, str) and not all(matches):
        matches = [_matching(targets, shape)]
    if not matches or not all(matches):
        short = ", ".join(name.partition(".")[2] for name in shape.projections)
        raise InputError(f'The LoRA targets are {targets!r}, but must be "{ALL}" or some of {short}, in every layer.')
    return [name for name in shape.projections if any(name in found for found in matches)]


def layers_path(shape: Architecture) -> str:
    """Where transformers keeps the blocks. A multimodal model's vision tower has projections of the same names."""
    return "model.language_model.layers" if shape.multimodal else "model.layers"


def _named(target: str, shape: Architecture) -> list[str]:
    return [name for name in shape.projections if target == ALL or f".{name}".endswith(f".{target}")]


def _matching(pattern: str, shape: Architecture) -> list[str]:
    """None unless the pattern picks the same projections in every layer."""
    with suppress(re.error):
        by_layer = [
            [name for name in shape.projections if re.fullmatch(pattern, f"{layers_path(shape)}.{layer}.{name}")]
            for layer in range(shape.layers)
        ]
        if all(names == by_layer[0] for names in by_layer):
            return by_layer[0]
    return []
