"""Filling a decoder from Hugging Face safetensors, one tensor at a time."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from minirl.errors import InputError
from minirl.model.decoder import Decoder
from minirl.model.nf4 import Nf4

PREFIX = re.compile(r"^(language_model\.model\.|model\.language_model\.|language_model\.|model\.)")
VISION = ("vision_tower.", "multi_modal_projector.")


def destinations(decoder: Decoder) -> dict[str, Tensor | Nf4]:
    """Each name on disk, less its prefix, and the view of a parameter that it fills."""
    shape = decoder.shape
    norms = {"input_layernorm": "attention_norm", "post_attention_layernorm": "mlp_norm"}
    if shape.qk_norm:
        norms |= {"self_attn.q_norm": "q_norm", "self_attn.k_norm": "k_norm"}
    if shape.gemma:  # one name on disk means another norm here
        norms |= {
            "post_attention_layernorm": "attention_out_norm",
            "pre_feedforward_layernorm": "mlp_norm",
            "post_feedforward_layernorm": "mlp_out_norm",
        }
    views: dict[str, Tensor | Nf4] = {"embed_tokens.weight": decoder.embedding, "norm.weight": decoder.norm.weight}
    if not shape.tied:
        views["lm_head.weight"] = decoder.head
    for layer, block in enumerate(decoder.blocks):
        for stored, ours in norms.items():
            views[f"layers.{layer}.{stored}.weight"] = block.get_parameter(f"{ours}.weight")
        for ours, (_, parts) in shape.linears.items():
            for kind in ("weight", "bias") if ours in shape.biases else ("weight",):
                fused = getattr(block.get_submodule(ours), kind)
                for stored, view in zip(parts, fused.split(list(parts.values())), strict=True):
                    views[f"layers.{layer}.{stored}.{kind}"] = view
    return views


@torch.no_grad()
def load_weights(decoder: Decoder, paths: Sequence[Path]) -> None:
    """Every parameter must be filled and every stored tensor used, or the model would run and be quietly wrong."""
    shape, waiting = decoder.shape, destinations(decoder)
    stored_head = None
    for path in paths:
        try:
            file = safe_open(path, framework="pt")
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} is damaged or incomplete ({error}). Fetch it again.") from error
        with file:
            for key in file.keys():  # noqa: SIM118
                name = PREFIX.sub("", key)
                if name.endswith("rotary_emb.inv_freq") or (shape.multimodal and name.startswith(VISION)):
                    continue
                tensor = file.get_tensor(key)
                if name == "lm_head.weight" and shape.tied and tensor.shape == decoder.head.shape:
                    stored_head = tensor
                    continue
                if name not in waiting:
                    raise InputError(f'{path} holds the weight "{key}", which this architecture has no place for.')
                view = waiting.pop(name)
                if view.shape != tensor.shape:
                    raise InputError(
                        f'{path}: "{key}" is {list(tensor.shape)}, but the config says {list(view.shape)}.'
                    )
                view.copy_(tensor)
    if stored_head is not None and waiting.pop("embed_tokens.weight", None) is not None:
        decoder.embedding.copy_(stored_head)  # of two tied weights, either may be the one that was saved
    if waiting:
        raise InputError(f'{paths[0].parent} lacks {len(waiting)} of the weights, "{next(iter(waiting))}" first.')
    if stored_head is not None and not torch.equal(stored_head.to(decoder.head), decoder.head):
        decoder.set_tables(decoder.embedding, stored_head)  # as in transformers, the weights overrule the config
