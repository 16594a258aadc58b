"""Whether a fast path gives what its portable twin does."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

# As a share of a result's norm, by the bytes of a float. bf16 rounds by 0.4%, and twins round in different places.
TOLERANCES = {2: 0.05, 4: 0.002}


def twin_fault(results: Callable[[bool], Sequence[Tensor]], dtype: torch.dtype = torch.float32) -> str | None:
    """Why `results(True)`, the fast path's, cannot stand in for `results(False)`. Both compute in `dtype`."""
    try:
        # Reading a difference waits for the device, so a kernel's late error is raised here too.
        pairs = zip(results(True), results(False), strict=True)
        differences = [(_difference(fast, plain), _tolerance(plain, dtype)) for fast, plain in pairs]
    except Exception as error:  # Triton, the compiler and CUDA each raise kinds of their own
        earlier = error.__context__  # ending a voided graph raises too, and would hide what voided it
        return _brief(error) + (f", after {_brief(earlier)}" if earlier and not error.__suppress_context__ else "")
    for difference, tolerance in differences:
        if not difference <= tolerance:  # so that NaN fails
            return f"its results differ from the portable path's by {difference:.2g} of their size"
    return None


def seeded_noise(device: str, dtype: torch.dtype = torch.float32) -> Callable[..., Tensor]:
    """A `torch.randn` that gives both twins the same inputs, and leaves the caller's random state alone."""
    return partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device, dtype=dtype)


def _brief(error: BaseException) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}".removesuffix(": "), 240)


def _difference(fast: Tensor, plain: Tensor) -> float:
    fast, plain = fast.detach().float(), plain.detach().float()
    return float((fast - plain).norm() / plain.norm().clamp(min=1e-30))


def _tolerance(result: Tensor, dtype: torch.dtype) -> float:
    return TOLERANCES[min(result.itemsize, dtype.itemsize, 4)] if result.is_floating_point() else 0
