"""x @ W.T, with a faster way for the few rows of a CPU's decode step."""

import torch
import torch.nn.functional as F
from torch import Tensor

FEW_ROWS = BLOCK = 32


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """With few rows, BLAS spends its time repacking W. Blocks of W that fit in the cache avoid much of that."""
    if not x.is_cpu or torch.compiler.is_compiling() or len(x) > FEW_ROWS or len(weight) % BLOCK or x.requires_grad:
        return F.linear(x, weight, bias)
    blocks = weight.unflatten(0, (-1, BLOCK))
    y = torch.bmm(x.expand(len(blocks), -1, -1), blocks.mT).transpose(0, 1).flatten(1)
    return y if bias is None else y + bias
