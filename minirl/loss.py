"""The clipped policy objective."""

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0  # keeps exp() finite


def clipped_loss(
    logprobs: Tensor, old: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> tuple[Tensor, Tensor]:
    """Each token's -min(ratio * A, clip(ratio) * A), and whether the clip took its gradient. All [N]"""
    ratio = (logprobs - old).clamp(max=MAX_LOG_RATIO).exp()
    free, held = ratio * advantages, ratio.clamp(1 - clip_low, 1 + clip_high) * advantages
    clipped = held < free
    return -torch.where(clipped, held, free), clipped
