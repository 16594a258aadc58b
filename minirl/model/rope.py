"""Rotary positions, and the ways in which a config stretches them to a longer context."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from minirl.errors import InputError

ROPE_TYPES = ("default", "linear", "llama3", "yarn")


@dataclass(frozen=True)
class Rope:
    """Linear stretches every pair of dimensions. Llama 3 and YaRN stretch the slow, keep the fast and blend between."""

    base: float
    kind: str = "default"
    factor: float = 1.0
    llama3: tuple[float, ...] = ()  # low and high frequency factors, and the context that it was first trained with
    yarn: tuple[float, ...] = ()  # the last pair that is kept, and the first that is stretched in full
    magnitude: float = 1.0  # YaRN lengthens queries and keys by it

    def frequencies(self, head_size: int) -> Tensor:
        """Radians a position for each pair of dimensions. [head_size / 2]"""
        dimensions = torch.arange(0, head_size, 2, dtype=torch.float32, device="cpu")
        frequencies = 1.0 / self.base ** (dimensions / head_size)
        if self.kind == "llama3":
            low, high, context = self.llama3
            kept = (context * frequencies / (2 * math.pi) - low) / (high - low)
        elif self.kind == "yarn":
            fast, slow = self.yarn
            kept = 1 - (dimensions / 2 - fast) / (slow - fast or 1e-3)
        else:
            return frequencies / self.factor
        kept = kept.clamp(0, 1)
        return frequencies * (kept + (1 - kept) / self.factor)

    def rotation(self, angles: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = angles.cos(), angles.sin()
        return (cos, sin) if self.magnitude == 1 else (cos * self.magnitude, sin * self.magnitude)


def read_rope(settings: dict[str, Any], head_size: int, context: int) -> Rope:
    kind = settings.get("rope_type", "default")
    if kind not in ROPE_TYPES:
        raise InputError(f'The RoPE type "{kind}" is not supported, only {", ".join(ROPE_TYPES)}.')
    if settings.get("partial_rotary_factor", 1) != 1:
        raise InputError('The RoPE setting "partial_rotary_factor" is not supported.')
    if kind == "yarn":
        return _yarn(settings, head_size, context)
    bands = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings") if kind == "llama3" else ()
    factor = 1.0 if kind == "default" else settings["factor"]
    return Rope(settings["rope_theta"], kind, factor, tuple(settings[name] for name in bands))


def _yarn(settings: dict[str, Any], head_size: int, context: int) -> Rope:
    base, first_context = settings["rope_theta"], settings["original_max_position_embeddings"]
    factor = settings.get("factor") or context / first_context

    def pair_that_turns(times: float) -> float:
        return head_size / 2 * math.log(first_context / (2 * math.pi * times), base)

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    fast, slow = pair_that_turns(settings.get("beta_fast") or 32), pair_that_turns(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    above, below = settings.get("mscale"), settings.get("mscale_all_dim")
    magnitude = settings.get("attention_factor") or (gain(above) / gain(below) if above and below else gain(1))
    return Rope(base, "yarn", factor, yarn=(max(fast, 0), min(slow, head_size - 1)), magnitude=magnitude)
