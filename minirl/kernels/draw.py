"""Draw one token a row by inverting the cumulative distribution.

The random numbers come from outside. A sample then depends on its own seed alone, not on the row that it ran in, and a
CUDA graph holds no random state.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 256  # a running sum over the whole vocabulary is slow, so a draw finds its block first


def draw(logits: Tensor, uniforms: Tensor, vocabulary: int, temperature: float) -> tuple[Tensor, Tensor]:
    """A token from softmax(logits[:, :vocabulary] / temperature), and its log-prob. [R, V], [R] -> [R], [R]"""
    rows, logits = torch.arange(len(logits), device=logits.device), logits[:, :vocabulary]
    top = logits.amax(-1)
    mass = logits.new_empty(len(rows), vocabulary + -vocabulary % BLOCK)
    mass[:, vocabulary:].zero_()
    torch.sub(logits, top[:, None], out=mass[:, :vocabulary]).div_(temperature).exp_()
    blocks = mass.unflatten(1, (-1, BLOCK))
    sums = blocks.sum(-1)
    block, share = _find(sums, uniforms)
    tokens = (block * BLOCK + _find(blocks[rows, block], share)[0]).clamp_(max=vocabulary - 1)
    return tokens, (logits[rows, tokens] - top) / temperature - sums.sum(-1).log()


def _find(mass: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The entry in which `share` of a row's mass is reached, and how far into that entry. [R, N], [R] -> [R], [R]"""
    ends = F.pad(mass.cumsum(-1, dtype=torch.float64), (1, 0))
    point = share[:, None].double().clamp(max=1 - 1e-12) * ends[:, -1:]  # short of the end, where mass may be 0
    found = torch.searchsorted(ends, point, right=True).clamp_(1, mass.shape[1])  # only NaN logits need the clamp
    start, end = ends.gather(1, found - 1), ends.gather(1, found)
    return found[:, 0] - 1, ((point - start) / (end - start))[:, 0]
