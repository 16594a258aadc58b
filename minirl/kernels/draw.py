"""Draw one token a row by inverting the cumulative distribution.

The random numbers come from outside. A sample then depends on its own seed alone, not on the row that it ran in, and a
CUDA graph holds no random state.
"""

import torch
from torch import Tensor


def draw(logits: Tensor, uniforms: Tensor, vocabulary: int, temperature: float) -> tuple[Tensor, Tensor]:
    """A token from softmax(logits[:, :vocabulary] / temperature), and its log-prob. [R, V], [R] -> [R], [R]"""
    log_p = (logits[:, :vocabulary] / temperature).log_softmax(-1)
    cumulative = log_p.exp().cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    tokens = tokens.clamp_(max=vocabulary - 1)  # only NaN logits get past the end, and their log-prob is NaN
    return tokens[:, 0], log_p.gather(1, tokens)[:, 0]
