"""The row-wise half of the fused log-prob: one program a row, which streams over the vocabulary."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 4096


@triton.jit
def softmax_statistics(row: tl.tensor, vocabulary: int, temperature: float, BLOCK: tl.constexpr) -> tuple:
    """With x = row / temperature: max x, the sum of e^(x - max), and the sum of (x - max) e^(x - max)."""
    top = tl.load(row) / temperature
    total = tl.zeros_like(top)
    moment = tl.zeros_like(top)
    top = tl.maximum(top, -1e30)
    for start in range(0, vocabulary, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(row + columns, mask=columns < vocabulary, other=float("-inf")) / temperature
        x = tl.maximum(x, -1e30, propagate_nan=tl.PropagateNan.ALL)  # finite, so that 0 * log 0 is 0
        new_top = tl.maximum(top, tl.max(x, 0))
        shrink = tl.exp(top - new_top)
        mass = tl.exp(x - new_top)
        moment = shrink * moment + shrink * (top - new_top) * total + tl.sum(mass * (x - new_top), 0)
        total = shrink * total + tl.sum(mass, 0)
        top = new_top
    return top, total, moment


@triton.jit
def _softmax_rows(
    logits: tl.tensor,
    targets: tl.tensor,
    logprobs: tl.tensor,
    entropy: tl.tensor,
    slope: tl.tensor,
    width: int,
    vocabulary: int,
    temperature: float,
    WITH_SLOPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)  # rows x vocabulary can pass 2^31
    row = logits + index * width
    target = tl.load(targets + index)
    top, total, moment = softmax_statistics(row, vocabulary, temperature, BLOCK)
    tl.store(logprobs + index, tl.load(row + target) / temperature - top - tl.log(total))
    tl.store(entropy + index, tl.log(total) - moment / total)
    if WITH_SLOPE:
        for start in range(0, width, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            x = tl.load(row + columns, mask=columns < width, other=0.0) / temperature
            p = tl.exp(tl.where(columns < vocabulary, x - top, float("-inf"))) / total
            value = (tl.where(columns == target, 1.0, 0.0) - p) / temperature
            tl.store(slope + index * width + columns, value.to(slope.dtype.element_ty), mask=columns < width)


def softmax_rows(
    logits: Tensor, targets: Tensor, vocabulary: int, temperature: float, slope_dtype: torch.dtype | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The twin of `logprob.softmax_rows`."""
    rows, width = logits.shape
    logprobs, entropy = logits.new_empty(rows), logits.new_empty(rows)
    slope = None if slope_dtype is None else torch.empty_like(logits, dtype=slope_dtype)
    _softmax_rows[(rows,)](
        *(logits, targets.contiguous(), logprobs, entropy, logits if slope is None else slope),
        *(width, vocabulary, float(temperature)),
        WITH_SLOPE=slope is not None,
        BLOCK=BLOCK,
        num_warps=8,
    )
    return logprobs, entropy, slope
