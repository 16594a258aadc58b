"""What tells the families apart, read from a transformers config."""

from dataclasses import dataclass
from typing import Any

from minirl.errors import InputError
from minirl.model.rope import Rope, read_rope

FAMILIES = ("llama", "mistral", "ministral", "qwen2", "qwen3", "gemma3", "gemma3_text")
ACTIVATIONS = ("silu", "gelu_pytorch_tanh")
UNSUPPORTED = ("attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention")

SERVE = "As a judge, any model works behind an OpenAI-compatible server: pass --judge-url."
UNQUANTISED = f"Give the unquantised model, with --quantize nf4 (--judge-quantize nf4 for a judge) for 4 bits. {SERVE}"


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
    def projections(self) -> list[str]:
        return [name for _, parts in self.linears.values() for name in parts]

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
        check_kind(config.to_dict())
        text = config.get_text_config()
        gemma = config.model_type.startswith("gemma3")
        activation = text.hidden_activation if gemma else text.hidden_act
        if activation not in ACTIVATIONS:
            raise InputError(
                f'The activation "{activation}" is not supported, only {" and ".join(ACTIVATIONS)}. {SERVE}'
            )
        for setting in UNSUPPORTED:
            if getattr(text, setting, None):
                raise InputError(f'The model\'s config sets "{setting}", which is not supported. {SERVE}')

        head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        all_slide = config.model_type == "mistral" and text.sliding_window  # its config lists no kinds
        usual = "sliding_attention" if all_slide else "full_attention"
        kinds = getattr(text, "layer_types", None) or [usual] * text.num_hidden_layers
        rope_settings = [text.rope_parameters.get(kind, text.rope_parameters) for kind in kinds]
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
            context=_context(text.max_position_embeddings, rope_settings),
            norm_epsilon=text.rms_norm_eps,
            attention_scale=(text.query_pre_attn_scalar if gemma else head_size) ** -0.5,
            activation=activation,
            windows=tuple(text.sliding_window if kind == "sliding_attention" else None for kind in kinds),
            ropes=tuple(read_rope(rope, head_size, text.max_position_embeddings) for rope in rope_settings),
            biases=biases,
            qk_norm=gemma or config.model_type == "qwen3",
            gemma=gemma,
            tied=bool(getattr(config, "tie_word_embeddings", text.tie_word_embeddings)),
            multimodal=config.model_type == "gemma3",
        )


def check_family(model_type: object) -> None:
    if model_type not in FAMILIES:
        raise InputError(
            f'The architecture "{model_type}" is not supported, only Llama, Mistral, Qwen2, Qwen3 and Gemma 3. {SERVE}'
        )


def check_kind(config: dict[str, Any]) -> None:
    """From config.json as it is stored, since transformers may not know the model either."""
    check_family(config.get("model_type"))
    for setting in ("quantization_config", "quantization", "compression_config"):
        if config.get(setting) or (config.get("text_config") or {}).get(setting):
            raise InputError(f'The checkpoint is already quantised: its config has a "{setting}". {UNQUANTISED}')


def _context(positions: int, ropes: list[dict[str, Any]]) -> int:
    """Qwen has its users add YaRN to the config, and leave the number of positions as it was."""
    stretched = [
        int((rope.get("factor") or 1) * rope["original_max_position_embeddings"])
        for rope in ropes
        if rope.get("rope_type") == "yarn"
    ]
    return max([positions, *stretched])
