"""An adapter in PEFT's format: its config and tensors as they are stored."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from minirl.errors import InputError
from minirl.model.files import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
UNSUPPORTED = (  # each computes something other than x A^T B^T beside an unchanged weight
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
    "arrow_config",
    "kasa_config",
)
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others, such as PiSSA, also change the base weights
MERGE = "Merge it with peft's merge_and_unload(), and give the whole model."


@dataclass(frozen=True, eq=False)
class AdapterFolder:
    path: Path
    config: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "AdapterFolder":
        config = read_json(path / CONFIG)
        _check_config(config, path / CONFIG)
        if not (path / WEIGHTS).exists() and (path / "adapter_model.bin").exists():
            raise InputError(f"{path} holds a pickle, adapter_model.bin. Load it in peft and save it as safetensors.")
        try:
            tensors = load_file(path / WEIGHTS)
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path / WEIGHTS} is missing or damaged ({error}).") from error
        for key, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise InputError(f'{path / WEIGHTS}: "{key}" holds NaN or infinity. Use an earlier checkpoint.')
            if re.sub(r"(?<=lora_)(embedding_)?([AB])\b", _other_half, key) not in tensors:
                raise InputError(f'{path / WEIGHTS} is incomplete: "{key}" is there without its other half.')
        return cls(path, config, tensors)

    def rank_and_alpha(self, key: str = "") -> tuple[int, float]:
        """Of the module that has this tensor, or else the default. Its scale is alpha / rank, under rsLoRA too."""

        def setting(name: str, patterns: str) -> Any:
            special = (self.config.get(patterns) or {}).items() if key else ()
            found = (value for pattern, value in special if re.fullmatch(rf"(.*\.)?({pattern})", module_of(key)))
            return next(found, self.config[name])

        rank, alpha = setting("r", "rank_pattern"), setting("lora_alpha", "alpha_pattern")
        return rank, alpha * math.sqrt(rank) if self.config.get("use_rslora") else alpha


def module_of(key: str) -> str:
    """The name that transformers has for the module of a LoRA tensor."""
    return key.removeprefix("base_model.model.").partition(".lora_")[0]


def misfit(folder: Path, key: str) -> InputError:
    return InputError(f'{folder}: "{key}" does not fit this model. Was the adapter trained on another?')


def _other_half(found: re.Match[str]) -> str:
    return (found[1] or "") + ("B" if found[2] == "A" else "A")


def _check_config(config: dict[str, Any], path: Path) -> None:
    rank, alpha = config.get("r"), config.get("lora_alpha")
    sized = isinstance(rank, int) and rank > 0 and isinstance(alpha, Real) and math.isfinite(alpha)
    if config.get("peft_type") != "LORA" or not sized:
        raise InputError(f'{path} is not a LoRA config with "r" and "lora_alpha".')
    for setting in UNSUPPORTED:
        if config.get(setting):
            raise InputError(f'{path} sets "{setting}", which is not supported. {MERGE}')
    if (start := config.get("init_lora_weights", True)) not in PLAIN_STARTS:
        raise InputError(f'{path} sets "init_lora_weights" to "{start}", which is not supported. {MERGE}')
