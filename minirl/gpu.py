"""Why PyTorch has no GPU to use, in words that say what to do about it."""

import os
import re
import subprocess

import torch

OLDEST_DRIVERS = {"12": 525, "13": 580}  # for each major version of CUDA


def gpu_is_usable() -> bool:
    return torch.cuda.is_available() and _has_kernels()


def why_no_gpu() -> str:
    """The likely cause, for when `gpu_is_usable` is false."""
    build = f"PyTorch {torch.__version__}"
    if torch.cuda.is_available():
        card = torch.cuda.get_device_name()
        return f"{build} has no kernels for the {card}. Install a build that has: for a V100, one for CUDA 12.6."
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} is a CPU build. Install a CUDA build; PyPI's needs NVIDIA driver 580 or later."

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = f'CUDA_VISIBLE_DEVICES is "{visible}", which names no GPU here. Unset it.'
    if visible is not None and visible.strip() in ("", "-1"):
        return hidden
    driver, oldest = _driver(), OLDEST_DRIVERS.get(str(torch.version.cuda).partition(".")[0])
    needs = f"{build} needs NVIDIA driver {oldest} or later" if oldest else f"{build} needs a driver for its GPU"
    if driver is None:
        return f"{needs}, and nvidia-smi finds none. Install one, or start the container with --gpus all."
    if oldest and driver < oldest:
        return f"{needs}, and this one is {driver}. Update it, or install a build for an older CUDA."
    if visible is not None:
        return hidden
    return f"{build} cannot start CUDA on driver {driver}. If that was just updated, restart the machine."


def _has_kernels() -> bool:
    """Machine code (sm) serves later cards of its own generation, and PTX (compute) serves every later card."""
    major, minor = torch.cuda.get_device_capability()
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    earlier = [
        (kind, int(generation)) for kind, generation, step in built if (int(generation), int(step)) <= (major, minor)
    ]
    return not built or any(kind == "compute" or generation == major for kind, generation in earlier)


def _driver() -> int | None:
    """The major version of NVIDIA's driver, if one answers."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
        return int(answer.stdout.partition(".")[0])
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
