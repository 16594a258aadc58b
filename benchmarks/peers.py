"""transformers and PEFT, set up to do the work that minirl does. They are imported only by the process that races."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import LORA_RANK
from minirl import Backend


def peft_config() -> Any:
    """The adapter that `minirl.load` makes."""
    from peft import LoraConfig

    return LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM")


def load_model(folder: Path) -> Any:
    """On minirl's device and in its dtype."""
    from transformers import AutoModelForCausalLM

    backend = Backend.choose(portable=True)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=backend.dtype).to(backend.device).eval()


def load_with_adapter(folder: Path) -> Any:
    from peft import get_peft_model

    return get_peft_model(load_model(folder), peft_config(), autocast_adapter_dtype=False).eval()  # bf16, as minirl's


def left_padded(prompts: Sequence[tuple[int, ...]], device: torch.device) -> dict[str, Tensor]:
    width = max(map(len, prompts))
    rows = {
        "input_ids": [(0,) * (width - len(ids)) + ids for ids in prompts],
        "attention_mask": [(0,) * (width - len(ids)) + (1,) * len(ids) for ids in prompts],
    }
    return {name: torch.tensor(values, device=device) for name, values in rows.items()}
