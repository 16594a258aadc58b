"""LoRA on every linear layer, with fp32 masters, stored in PEFT's format."""

import json
import re
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from minirl.errors import InputError
from minirl.model.architecture import Architecture
from minirl.model.decoder import BlockLora
from minirl.model.files import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
UNSUPPORTED = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save", "alora_invocation_tokens")
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others, such as PiSSA, also change the base weights

Fused = dict[str, tuple[Tensor, Tensor]]  # for each fused linear: A [layers, rank, in] and B [layers, out, rank]


@dataclass(frozen=True, eq=False)
class Lora:
    """Each projection's A and B are stacked over the layers, so the whole adapter is 14 tensors."""

    shape: Architecture
    rank: int
    alpha: float
    tensors: dict[str, Tensor]  # "mlp.up_proj.lora_A": [layers, rank, in]

    @classmethod
    def fresh(cls, shape: Architecture, rank: int, device: str, seed: int = 0, alpha: float | None = None) -> "Lora":
        """B is zero, so it starts as the base model."""
        generator, tensors = torch.Generator().manual_seed(seed), {}
        for inputs, parts in shape.linears.values():
            for name, outputs in parts.items():
                a = torch.empty(shape.layers, rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
                tensors[f"{name}.lora_A"] = a.to(device).requires_grad_()
                tensors[f"{name}.lora_B"] = torch.zeros(shape.layers, outputs, rank, device=device, requires_grad=True)
        return cls(shape, rank, 2 * rank if alpha is None else alpha, tensors)

    def frozen_copy(self) -> "Lora":
        return replace(self, tensors={name: tensor.detach().clone() for name, tensor in self.tensors.items()})

    def fused(self, dtype: torch.dtype) -> Fused:
        """For the decoder's fused linears: the parts' As stacked and their Bs on a diagonal. Gradients flow back."""
        result = {}
        for linear, (_, parts) in self.shape.linears.items():
            a = torch.cat([self.tensors[f"{name}.lora_A"] for name in parts], 1)
            margins = [(index * self.rank, (len(parts) - 1 - index) * self.rank) for index in range(len(parts))]
            b = torch.cat([F.pad(self.tensors[f"{n}.lora_B"], m) for n, m in zip(parts, margins, strict=True)], 1)
            result[linear] = (a.to(dtype), (b * (self.alpha / self.rank)).to(dtype))
        return result

    def update(self, name: str) -> Tensor | float:
        """What the adapter adds to the weight that has this name on disk, less its prefix."""
        match = re.fullmatch(r"layers\.(\d+)\.(.+_proj)\.weight", name)
        if not match:
            return 0.0
        a, b = (self.tensors[f"{match[2]}.lora_{half}"][int(match[1])] for half in "AB")
        return b @ a * (self.alpha / self.rank)

    def refresh(self) -> None:
        """Nothing holds a stale copy: the adapter is fused anew for each use."""

    def save(self, folder: Path, base_model: str) -> None:
        # In a multimodal model the vision tower has projections of the same names.
        layers = "model.language_model.layers" if self.shape.multimodal else "model.layers"
        projections = [name for _, parts in self.shape.linears.values() for name in parts]
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "r": self.rank,
            "lora_alpha": self.alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": rf"{re.escape(layers)}\.\d+\.({'|'.join(map(re.escape, projections))})",
        }
        tensors = {
            f"base_model.model.{layers}.{layer}.{name}.weight": tensor.clone()
            for name, stack in self.tensors.items()
            for layer, tensor in enumerate(stack.detach().cpu())
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})

    def read(self, folder: Path) -> None:
        """Become the adapter in `folder`, in place."""
        stored = Lora.load(folder, self.shape, "cpu")
        if (stored.rank, stored.alpha) != (self.rank, self.alpha):
            raise InputError(
                f"{folder} has rank {stored.rank} and alpha {stored.alpha}, not {self.rank} and {self.alpha}."
            )
        for name, tensor in self.tensors.items():
            tensor.detach().copy_(stored.tensors[name].detach())

    @classmethod
    def load(cls, folder: Path, shape: Architecture, device: str) -> "Lora":
        """Projections that the adapter leaves out start fresh."""
        config = read_json(folder / CONFIG)
        rank, alpha = config.get("r"), config.get("lora_alpha")
        if config.get("peft_type") != "LORA" or not (isinstance(rank, int) and rank > 0 and isinstance(alpha, Real)):
            raise InputError(f'{folder / CONFIG} is not a LoRA config with "r" and "lora_alpha".')
        for setting in UNSUPPORTED:
            if config.get(setting):
                raise InputError(f'{folder / CONFIG} sets "{setting}", which is not supported.')
        if (start := config.get("init_lora_weights", True)) not in PLAIN_STARTS:
            raise InputError(f'{folder / CONFIG} sets "init_lora_weights" to "{start}", which is not supported.')
        try:
            stored = load_file(folder / WEIGHTS)
        except (SafetensorError, OSError) as error:
            raise InputError(f"{folder / WEIGHTS} is missing or damaged ({error}).") from error
        lora = cls.fresh(shape, rank, device, alpha=config["lora_alpha"])
        for key, tensor in stored.items():
            match = re.fullmatch(r"(?!.*vision_tower).*\.layers\.(\d+)\.(.+)\.weight", key)
            stack = lora.tensors.get(match[2]) if match else None
            if not match or stack is None or int(match[1]) >= shape.layers or stack.shape[1:] != tensor.shape:
                raise InputError(f'{folder}: "{key}" does not fit this model. Was the adapter trained on another?')
            if not {key.replace("lora_A", "lora_B"), key.replace("lora_B", "lora_A")} <= stored.keys():
                raise InputError(f'{folder / WEIGHTS} is incomplete: "{key}" is there without its other half.')
            stack.detach()[int(match[1])].copy_(tensor)
        return lora


def by_block(fused: Fused) -> list[BlockLora]:
    """Views for the decoder, one entry a layer."""
    pairs = [zip(a.unbind(), b.unbind(), strict=True) for a, b in fused.values()]
    return [dict(zip(fused, block, strict=True)) for block in zip(*pairs, strict=True)]
