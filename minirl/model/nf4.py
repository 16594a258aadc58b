"""Weights in 4 bits, as in QLoRA: bitsandbytes' NF4 codes, with an fp32 scale for each block of 64."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

BLOCK = 64
BYTES = 1 / 2 + 4 / BLOCK  # of one weight


class Nf4(nn.Module):
    """Stands in for a weight: it has a shape, splits by rows and is filled by `copy_`."""

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.codes, self.scales = nn.Buffer(codes), nn.Buffer(scales)  # [out, in / 2], [out * in / BLOCK]
        self.shape = torch.Size((len(codes), 2 * codes.shape[1]))

    @classmethod
    def empty(cls, outputs: int, inputs: int) -> "Nf4":
        scales = torch.empty(outputs * inputs // BLOCK, dtype=torch.float32)
        return cls(torch.empty(outputs, inputs // 2, dtype=torch.uint8), scales)

    def split(self, rows: Sequence[int]) -> list["Nf4"]:
        blocks = [count * self.shape[1] // BLOCK for count in rows]
        return list(map(Nf4, self.codes.split(rows), self.scales.split(blocks)))

    def copy_(self, weight: Tensor) -> None:
        from bitsandbytes.functional import quantize_4bit

        codes, state = quantize_4bit(weight.to(self.scales), blocksize=BLOCK, quant_type="nf4")
        self.codes.copy_(codes.view_as(self.codes))
        self.scales.copy_(state.absmax)

    def unpack(self) -> Tensor:
        return _unpack(self.codes, self.scales, torch.float32)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        y = _product(x, self.codes, self.scales, True)
        return y if bias is None else y + bias


def _unpack(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    from bitsandbytes.functional import QuantState, dequantize_4bit

    state = QuantState(scales, torch.Size((len(scales), BLOCK)), blocksize=BLOCK, quant_type="nf4", dtype=dtype)
    return dequantize_4bit(codes.view(-1, 1), state).view(len(codes), -1)


@torch.library.custom_op("minirl::nf4_product", mutates_args=())
def _product(x: Tensor, codes: Tensor, scales: Tensor, transposed: bool) -> Tensor:
    """x @ W.T, or x @ W. It is one opaque operation, so neither autograd nor the compiler can keep W unpacked.

    bitsandbytes' own product picks a kernel by the number of rows. This one is the same for sampler and trainer.
    """
    weight = _unpack(codes, scales, x.dtype)
    return x @ (weight.T if transposed else weight)


@_product.register_fake
def _result(x: Tensor, codes: Tensor, scales: Tensor, transposed: bool) -> Tensor:
    return x.new_empty(x.shape[0], codes.shape[0] if transposed else 2 * codes.shape[1])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.transposed = inputs[3]


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
    return _product(upstream, *ctx.saved_tensors, not ctx.transposed), None, None, None


_product.register_autograd(_backward, setup_context=_remember)
