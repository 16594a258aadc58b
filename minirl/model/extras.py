"""What an adapter's folder holds besides the blocks' LoRA: a head, embeddings, norms, biases, a tokenizer.

They are put in place once, stay frozen, and are saved again as they came, so that each checkpoint stands alone.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from minirl.errors import InputError
from minirl.model.adapter_folder import AdapterFolder, misfit, module_of
from minirl.model.decoder import Decoder
from minirl.model.files import tokenizer_files
from minirl.model.weights import PREFIX, VISION, destinations

TABLES = ("embed_tokens", "lm_head")
SETTINGS = ("modules_to_save", "trainable_token_indices", "ensure_weight_tying", "bias")


@dataclass(frozen=True, eq=False)
class Extras:
    source: Path = Path()
    tensors: dict[str, Tensor] = field(default_factory=dict)  # under their stored keys
    config: dict[str, Any] = field(default_factory=dict)  # what peft needs to load them
    tokenizer: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: AdapterFolder, keys: list[str]) -> "Extras":
        config = {name: folder.config[name] for name in SETTINGS if folder.config.get(name)}
        if sizes := {module_of(key): folder.rank_and_alpha(key) for key in keys if ".lora_" in key}:
            config["rank_pattern"] = {module: rank for module, (rank, _) in sizes.items()}
            config["alpha_pattern"] = {module: alpha for module, (_, alpha) in sizes.items()}
        return cls(
            folder.path, {key: folder.tensors[key].clone() for key in keys}, config, tokenizer_files(folder.path)
        )

    @property
    def lora_modules(self) -> list[str]:
        """Those outside the blocks that have a LoRA of their own."""
        return list(self.config.get("rank_pattern", ()))

    def stored_beside(self, targeted: str) -> dict[str, Tensor]:
        """peft keeps a module's own bias under "base_layer" once it has a LoRA. `targeted` matches those modules."""
        return {re.sub(rf"({targeted})(?=\.bias$)", r"\1.base_layer", key): x for key, x in self.tensors.items()}

    def same_weights(self, other: "Extras") -> bool:
        ours, theirs = ({k.replace(".base_layer", ""): x for k, x in e.tensors.items()} for e in (self, other))
        return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)

    @torch.no_grad()
    def apply(self, decoder: Decoder) -> None:
        """Text never passes through a vision tower, so its tensors are only carried along."""
        views = destinations(decoder)
        tables: dict[str, dict[str, str]] = {table: {} for table in TABLES}  # each one's keys, by what they hold
        for key, tensor in self.tensors.items():
            name = PREFIX.sub("", key.removeprefix("base_model.model."))
            module, _, part = name.partition(".")
            if name.startswith(VISION) or ".original_module." in name or ".modules_to_save." in name:
                continue
            if module in tables:
                tables[module][part.removeprefix("token_adapter.")] = key
            elif (view := views.get(name.replace(".base_layer.", "."))) is not None and view.shape == tensor.shape:
                view.copy_(tensor)
            else:
                raise misfit(self.source, key)
        if any(tables.values()):
            self._apply_tables(decoder, *tables.values())

    def _apply_tables(self, decoder: Decoder, embedding_keys: dict[str, str], head_keys: dict[str, str]) -> None:
        if decoder.shape.tied:  # peft unties a table that it saves whole or gives a LoRA, but these stay shared
            shared = ("base_layer.weight", "trainable_tokens_delta")
            both = {part: key for part, key in (head_keys | embedding_keys).items() if part in shared}
            embedding_keys, head_keys = both | embedding_keys, both | head_keys
        embedding, head = self._table(decoder.embedding, embedding_keys), self._table(decoder.head, head_keys)
        if len(embedding) != len(head):
            raise InputError(
                f"{self.source} resizes the vocabulary, but not both the embeddings ({len(embedding)} rows) and the "
                f'head ({len(head)}). Save it with modules_to_save=["embed_tokens", "lm_head"].'
            )
        decoder.set_tables(embedding, head)

    def _table(self, base: Tensor, keys: dict[str, str]) -> Tensor:
        """The embeddings or the head, with all that the adapter does to it. [rows, hidden]"""
        if not keys:
            return base.cpu()
        parts = {part: self.tensors[key].float() for part, key in keys.items()}
        below = parts.pop("base_layer.weight", base)
        table = parts.pop("weight", below).to("cpu", torch.float32, copy=True)
        try:
            if "lora_embedding_A" in parts:
                update = parts.pop("lora_embedding_B") @ parts.pop("lora_embedding_A")
                table += update.T * self._scale(keys["lora_embedding_A"])
            if "lora_A.weight" in parts:
                table += parts.pop("lora_B.weight") @ parts.pop("lora_A.weight") * self._scale(keys["lora_A.weight"])
            if "trainable_tokens_delta" in parts:  # the rows themselves, despite the name
                table[self._rows(keys["trainable_tokens_delta"])] = parts.pop("trainable_tokens_delta")
        except (RuntimeError, LookupError) as error:
            raise misfit(self.source, next(iter(keys.values()))) from error
        if parts or table.shape[1:] != base.shape[1:]:
            raise misfit(self.source, keys[next(iter(parts or keys))])
        return table

    def _scale(self, key: str) -> float:
        return self.config["alpha_pattern"][module_of(key)] / self.config["rank_pattern"][module_of(key)]

    def _rows(self, key: str) -> list[int]:
        rows = self.config["trainable_token_indices"]
        if isinstance(rows, list):
            return rows
        own = [indices for name, indices in rows.items() if re.search(rf"\b{re.escape(name)}\.token_adapter", key)]
        return (own or list(rows.values()))[0]  # a tied head has the embeddings' rows
