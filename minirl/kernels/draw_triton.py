"""Drawing a token: one program a row finds the softmax's total, then walks to the block where the draw falls."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from minirl.kernels.logprob_triton import BLOCK, softmax_statistics


@triton.jit
def _draw(
    logits: tl.tensor,
    uniforms: tl.tensor,
    tokens: tl.tensor,
    logprobs: tl.tensor,
    stride: int,
    vocabulary: int,
    temperature: float,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    row = logits + index * stride
    top, total, _ = softmax_statistics(row, vocabulary, temperature, BLOCK)

    # Rounding can leave the draw just past the end, so both searches take the last entry that has mass and starts at
    # or before it. A token of probability 0 is then never drawn.
    left = tl.load(uniforms + index) * total
    found_start = 0
    found_left = left
    for start in range(0, vocabulary, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(row + columns, mask=columns < vocabulary, other=float("-inf")) / temperature
        block_mass = tl.sum(tl.exp(x - top), 0)
        reached = (left >= 0) & (block_mass > 0)
        found_start = tl.where(reached, start, found_start)
        found_left = tl.where(reached, left, found_left)
        left -= block_mass

    columns = found_start + tl.arange(0, BLOCK)
    x = tl.load(row + columns, mask=columns < vocabulary, other=float("-inf")) / temperature
    mass = tl.exp(x - top)
    first = tl.min(tl.where(mass > 0, columns, vocabulary - 1), 0)
    token = tl.max(tl.where((mass > 0) & (tl.cumsum(mass, 0) - mass <= found_left), columns, first), 0)
    tl.store(tokens + index, token)
    tl.store(logprobs + index, tl.load(row + token) / temperature - top - tl.log(total))


def draw(logits: Tensor, uniforms: Tensor, vocabulary: int, temperature: float) -> tuple[Tensor, Tensor]:
    """The twin of `draw.draw`."""
    rows = len(logits)
    tokens, logprobs = logits.new_empty(rows, dtype=torch.int64), logits.new_empty(rows)
    _draw[(rows,)](
        logits, uniforms, tokens, logprobs, logits.stride(0), vocabulary, float(temperature), BLOCK=BLOCK, num_warps=8
    )
    return tokens, logprobs
