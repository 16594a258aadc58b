"""Where a model runs, and on which code paths."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal, get_args

import torch

from minirl.errors import InputError
from minirl.gpu import gpu_is_usable, why_no_gpu

Kernel = Literal["decode attention", "draw", "log-prob"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)
PATH_IS_OFF = "A fast path is off"  # every such warning starts so, since PYTHONWARNINGS cannot name its class


class FastPathWarning(UserWarning):
    """A fast path failed, and its portable twin runs in its place."""


@dataclass(frozen=True)
class Backend:
    """The defaults are the portable path. Each switch turns on one fast path, which has a portable twin."""

    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    triton: bool = False  # kernels for decode attention, drawing tokens and log-probs
    compiled: bool = False  # blocks go through torch.compile
    graphs: bool = False  # a decode step is one CUDA graph; needs the decode attention kernel
    varlen: bool = False  # a pack's attention is one FlashAttention call
    kernels_off: frozenset[Kernel] = frozenset()  # the exceptions to `triton`

    @classmethod
    def choose(cls, device: str = "auto", portable: bool = False, *, expect_gpu: bool = False) -> "Backend":
        """The fastest paths that the device has, or with `portable` plain PyTorch.

        `expect_gpu` is for work that would crawl on a CPU: if "auto" finds no GPU, a warning gives the likely cause.
        """
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f'The device is "{device}", but must be auto, cpu or cuda.')
        if device == "cpu":
            return cls()
        if not gpu_is_usable():
            if device == "cuda":
                raise InputError(f"PyTorch sees no CUDA GPU that it can use. {why_no_gpu()}")
            if expect_gpu:
                warnings.warn(f"{cls().no_gpu_note()} To run on the CPU on purpose, pass --device cpu.", stacklevel=2)
            return cls()
        if torch.cuda.get_device_capability() < (8, 0):  # no bf16 there, and Gemma 3 overflows in fp16
            return cls("cuda")
        triton = not portable and _triton_works()
        return cls("cuda", torch.bfloat16, triton=triton, compiled=triton, graphs=triton, varlen=not portable)

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def runs(self, kernel: Kernel) -> bool:
        """Whether this one is Triton's, and not its PyTorch twin."""
        return self.triton and kernel not in self.kernels_off

    def without_kernel(self, kernel: Kernel) -> "Backend":
        if not self.runs(kernel):
            return self
        graphs = self.graphs and kernel != "decode attention"  # its twin asks the host for lengths, as no graph may
        return replace(self, kernels_off=self.kernels_off | {kernel}, graphs=graphs)

    def no_gpu_note(self) -> str:
        """Why this is the CPU, if that is for want of a GPU. Otherwise empty."""
        return (
            "" if self.on_gpu or gpu_is_usable() else f"There is no usable GPU, so this runs on the CPU. {why_no_gpu()}"
        )

    def describe(self) -> dict[str, str]:
        twins = " and ".join(kernel for kernel in KERNELS if not self.runs(kernel))
        kernels = f"Triton (PyTorch for {twins})" if twins else "Triton"
        return {
            "device": torch.cuda.get_device_name() if self.on_gpu else f"cpu ({torch.get_num_threads()} threads)",
            "dtype": str(self.dtype).removeprefix("torch."),
            "kernels": kernels if any(map(self.runs, KERNELS)) else "PyTorch",
            "blocks": "compiled" if self.compiled else "eager",
            "decoding": "CUDA graphs" if self.graphs else "eager",
            "attention": "FlashAttention varlen" if self.varlen else "SDPA",
        }


def warn_path_is_off(explanation: str) -> None:
    warnings.warn(f"{PATH_IS_OFF}. {explanation}", FastPathWarning, stacklevel=2)


def _triton_works() -> bool:
    """Triton builds its launcher on first use, with a C compiler and Python's headers. Slim images have neither."""
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception as error:  # a missing package, compiler, header or library each raise another kind
        reason = str(error).strip().partition("\n")[0][:120]
        warn_path_is_off(
            f"Triton cannot run here ({reason}), so sampling will be many times slower. "
            "It needs the triton package, a C compiler and Python's headers (gcc and python3-dev)."
        )
        return False
    return True
