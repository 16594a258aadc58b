"""What tells the four families apart, read from a transformers config."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from minirl.errors import InputError

FAMILIES = ("llama", "qwen2", "qwen3", "gemma3", "gemma3_text")
ROPE_TYPES = ("default", "linear", "llama3")
ACTIVATIONS = ("silu", "gelu_pytorch_tanh")
UNSUPPORTED = ("attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention")


@dataclass(frozen=True)
class Rope:
    base: float
    kind: str = "default"
    factor: float = 1.0
    llama3: tuple[float, ...] = ()  # low and high frequency factors, and the context that it was first trained with

    def frequencies(self, head_size: int) -> Tensor:
        """Radians a position for each pair of dimensions. [head_size / 2]"""
        frequencies = 1.0 / self.base ** (torch.arange(0, head_size, 2, dtype=torch.float32, device="cpu") / head_size)
        if self.kind != "llama3":
            return frequencies / self.factor
        low, high, context = self.llama3  # slow pairs are stretched, fast ones kept, and those between blended
        kept = ((context * frequencies / (2 * math.pi) - low) / (high - low)).clamp(0, 1)
        return frequencies * (kept + (1 - kept) / self.factor)


@dataclass(frozen=True)
class Architecture:
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary_rows: int  # often more than the tokenizer has tokens
    context: int
    norm_epsilon: float
    attention_scale: float
    activation: str
    windows: tuple[int | None, ...]  # of each layer; None sees everything
    ropes: tuple[Rope, ...]  # of each layer
    biases: tuple[str, ...]  # the linears that have one
    qk_norm: bool
    gemma: bool  # scaled embeddings, and a norm after attention and after the MLP
    tied: bool
    multimodal: bool  # saved beside a vision tower
    quantize: str | None = None  # how the blocks' linears are held in memory; the user's choice, not the config's

    @property
    def layers(self) -> int:
        return len(self.windows)

    @property
    def linears(self) -> dict[str, tuple[int, dict[str, int]]]:
        """A block's four fused linears: the inputs of each, and the outputs of its parts under their names on disk."""
        q, kv = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "qkv": (self.hidden, {"self_attn.q_proj": q, "self_attn.k_proj": kv, "self_attn.v_proj": kv}),
            "out": (q, {"self_attn.o_proj": self.hidden}),
            "gate_up": (self.hidden, {"mlp.gate_proj": self.mlp, "mlp.up_proj": self.mlp}),
            "down": (self.mlp, {"mlp.down_proj": self.hidden}),
        }

    @property
    def block_parameters(self) -> int:
        return sum(inputs * sum(parts.values()) for inputs, parts in self.linears.values())

    @property
    def parameters(self) -> int:
        """Without norms and biases, which are a ten-thousandth of the whole."""
        return self.layers * self.block_parameters + (1 if self.tied else 2) * self.vocabulary_rows * self.hidden

    def lora_parameters(self, rank: int) -> int:
        sides = sum(inputs * len(parts) + sum(parts.values()) for inputs, parts in self.linears.values())
        return self.layers * rank * sides

    @classmethod
    def from_config(cls, config: Any) -> "Architecture":
        check_family(config.model_type)
        text = config.get_text_config()
        gemma = config.model_type.startswith("gemma3")
        activation = text.hidden_activation if gemma else text.hidden_act
        if activation not in ACTIVATIONS:
            raise InputError(f'The activation "{activation}" is not supported, only {" and ".join(ACTIVATIONS)}.')
        for setting in UNSUPPORTED:
            if getattr(text, setting, None):
                raise InputError(f'The model\'s config sets "{setting}", which is not supported.')
        if getattr(config, "quantization_config", None):
            raise InputError('The model\'s config has a "quantization_config". Use the unquantised checkpoint.')

        head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        kinds = getattr(text, "layer_types", None) or ["full_attention"] * text.num_hidden_layers
        biases: tuple[str, ...] = ("qkv",) if config.model_type == "qwen2" else ()
        biases += ("qkv", "out") if getattr(text, "attention_bias", False) else ()
        biases += ("gate_up", "down") if getattr(text, "mlp_bias", False) else ()
        return cls(
            hidden=text.hidden_size,
            mlp=text.intermediate_size,
            heads=text.num_attention_heads,
            kv_heads=text.num_key_value_heads,
            head_size=head_size,
            vocabulary_rows=text.vocab_size,
            context=text.max_position_embeddings,
            norm_epsilon=text.rms_norm_eps,
            attention_scale=(text.query_pre_attn_scalar if gemma else head_size) ** -0.5,
            activation=activation,
            windows=tuple(text.sliding_window if kind == "sliding_attention" else None for kind in kinds),
            ropes=tuple(_rope(text.rope_parameters.get(kind, text.rope_parameters)) for kind in kinds),
            biases=biases,
            qk_norm=gemma or config.model_type == "qwen3",
            gemma=gemma,
            tied=bool(getattr(config, "tie_word_embeddings", text.tie_word_embeddings)),
            multimodal=config.model_type == "gemma3",
        )


def check_family(model_type: object) -> None:
    if model_type not in FAMILIES:
        raise InputError(f'The architecture "{model_type}" is not supported, only Llama, Qwen2, Qwen3 and Gemma 3.')


def _rope(settings: dict[str, Any]) -> Rope:
    kind = settings.get("rope_type", "default")
    if kind not in ROPE_TYPES:
        raise InputError(f'The RoPE type "{kind}" is not supported, only {", ".join(ROPE_TYPES)}.')
    if settings.get("partial_rotary_factor", 1) != 1:
        raise InputError('The RoPE setting "partial_rotary_factor" is not supported.')
    bands = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings") if kind == "llama3" else ()
    factor = 1.0 if kind == "default" else settings["factor"]
    return Rope(settings["rope_theta"], kind, factor, tuple(settings[name] for name in bands))
