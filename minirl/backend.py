"""Where a model runs, and on which code paths."""

import warnings
from dataclasses import dataclass

import torch

from minirl.errors import InputError


@dataclass(frozen=True)
class Backend:
    """The defaults are the portable path. Each switch turns on one fast path, which has a portable twin."""

    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    triton: bool = False  # kernels for decode attention, drawing tokens and log-probs
    compiled: bool = False  # blocks go through torch.compile
    graphs: bool = False  # a decode step is one CUDA graph; needs `triton`
    varlen: bool = False  # a pack's attention is one FlashAttention call

    @classmethod
    def choose(cls, device: str = "auto", portable: bool = False) -> "Backend":
        """The fastest paths that the device has, or with `portable` plain PyTorch."""
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f'The device is "{device}", but must be auto, cpu or cuda.')
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError(f"PyTorch {torch.__version__} sees no CUDA GPU. Install a CUDA build, or use the CPU.")
        if device == "cpu" or not torch.cuda.is_available():
            return cls()
        if torch.cuda.get_device_capability() < (8, 0):  # no bf16 there, and Gemma 3 overflows in fp16
            return cls("cuda")
        triton = not portable and _triton_works()
        return cls("cuda", torch.bfloat16, triton=triton, compiled=triton, graphs=triton, varlen=not portable)

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def describe(self) -> dict[str, str]:
        return {
            "device": torch.cuda.get_device_name() if self.on_gpu else f"cpu ({torch.get_num_threads()} threads)",
            "dtype": str(self.dtype).removeprefix("torch."),
            "kernels": "Triton" if self.triton else "PyTorch",
            "blocks": "compiled" if self.compiled else "eager",
            "decoding": "CUDA graphs" if self.graphs else "eager",
            "attention": "FlashAttention varlen" if self.varlen else "SDPA",
        }


def _triton_works() -> bool:
    """Triton builds its launcher on first use, with a C compiler and Python's headers. Slim images have neither."""
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception as error:  # a missing package, compiler, header or library each raise another kind
        reason = str(error).strip().partition("\n")[0][:120]
        warnings.warn(
            f"Triton cannot run here ({reason}), so sampling will be many times slower. "
            "It needs the triton package, a C compiler and Python's headers (gcc and python3-dev).",
            stacklevel=3,
        )
        return False
    return True
