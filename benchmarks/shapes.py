"""The shapes of real models, and folders of random weights in those shapes, so that no benchmark needs a download."""

import json
import math
import os
from collections.abc import Iterator
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from minirl.backend import gpu_is_usable

_QWEN = {
    "num_hidden_layers": 36,
    "vocab_size": 151936,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
    "bos_token_id": 151643,
    "eos_token_id": 151645,
}

# Each is a config.json, in the style of the published one.
SHAPES: dict[str, dict[str, Any]] = {
    "qwen2.5-3b": {
        "model_type": "qwen2",
        "architectures": ["Qwen2ForCausalLM"],
        "hidden_size": 2048,
        "intermediate_size": 11008,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        **_QWEN,
    },
    "qwen3-4b": {
        "model_type": "qwen3",
        "architectures": ["Qwen3ForCausalLM"],
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        **_QWEN,
    },
    "medgemma-4b": {
        "model_type": "gemma3",
        "architectures": ["Gemma3ForConditionalGeneration"],
        "eos_token_id": [1, 106],
        "mm_tokens_per_image": 256,
        "text_config": {
            "model_type": "gemma3_text",
            "num_hidden_layers": 34,
            "hidden_size": 2560,
            "intermediate_size": 10240,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "vocab_size": 262208,
            "sliding_window": 1024,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        "vision_config": {
            "model_type": "siglip_vision_model",
            "num_hidden_layers": 27,
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_attention_heads": 16,
            "image_size": 896,
            "patch_size": 14,
            "vision_use_head": False,
        },
    },
    "smollm2-135m": {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": 30,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
        "max_position_embeddings": 8192,
        "rope_theta": 1e5,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "bos_token_id": 1,
        "eos_token_id": 2,
    },
}

_QWEN_SPECIALS = {"<|endoftext|>": 151643, "<|im_start|>": 151644, "<|im_end|>": 151645}
_GEMMA_SPECIALS = {"<pad>": 0, "<eos>": 1, "<bos>": 2, "<start_of_turn>": 105, "<end_of_turn>": 106}

# For each model type: how many tokens the tokenizer has, its special tokens, and the stop ids.
VOCABULARIES = {
    "qwen2": (151665, _QWEN_SPECIALS, [151645, 151643]),
    "qwen3": (151669, _QWEN_SPECIALS, [151645, 151643]),
    "gemma3": (262145, _GEMMA_SPECIALS, [1, 106]),
    "llama": (49152, {"<|endoftext|>": 0, "<|im_start|>": 1, "<|im_end|>": 2}, [2]),
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
GEMMA = (
    "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ 'model' if m.role == 'assistant' else 'user' }}\n"
    "{{ m.content | trim }}<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
LETTERS = "etaoinsrhldcumfpgwybvkxjqz"  # commonest first, so that the four-letter tokens that fit are the useful ones
SHARD_PARAMETERS = 2**29

Sizes = Iterator[tuple[str, tuple[int, ...]]]


def save_random_model(name: str, folder: str | os.PathLike[str]) -> Path:
    """Write `SHAPES[name]` as a Hugging Face folder with seeded bf16 weights, holding one shard at a time."""
    config, path = SHAPES[name], Path(folder)
    path.mkdir(parents=True, exist_ok=True)
    _save_tokenizer(config["model_type"], path)
    _save_weights(config, path)
    _write_json(path / "generation_config.json", {"eos_token_id": VOCABULARIES[config["model_type"]][2]})
    _write_json(path / "config.json", config | {"dtype": "bfloat16"})  # last: a folder that has it is complete
    return path


def _save_weights(config: dict[str, Any], folder: Path) -> None:
    gemma = config["model_type"] == "gemma3"
    shards: list[dict[str, tuple[int, ...]]] = [{}]
    for key, size in chain(_text_sizes(config), _vision_sizes(config) if gemma else ()):
        if sum(map(math.prod, shards[-1].values())) >= SHARD_PARAMETERS:
            shards.append({})
        shards[-1][key] = size
    device = "cuda" if gpu_is_usable() else "cpu"  # a CPU takes minutes to draw billions of numbers
    generator = torch.Generator(device).manual_seed(0)

    def random(key: str, size: tuple[int, ...]) -> torch.Tensor:
        centre = 1.0 if key.endswith("norm.weight") and not gemma else 0.0  # Gemma's norms add the 1 themselves
        return torch.empty(size, dtype=torch.bfloat16, device=device).normal_(centre, 0.02, generator=generator).cpu()

    files: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else "model.safetensors"
        save_file({key: random(key, size) for key, size in shard.items()}, folder / file, {"format": "pt"})
        files |= dict.fromkeys(shard, file)
    if len(shards) > 1:
        _write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": files})


def _text_sizes(config: dict[str, Any]) -> Sizes:
    family, text = config["model_type"], config.get("text_config", config)
    hidden, mlp = text["hidden_size"], text["intermediate_size"]
    head = text.get("head_dim", hidden // text["num_attention_heads"])
    q, kv = head * text["num_attention_heads"], head * text["num_key_value_heads"]
    block: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.o_proj.weight": (hidden, q),
        "mlp.gate_proj.weight": (mlp, hidden),
        "mlp.up_proj.weight": (mlp, hidden),
        "mlp.down_proj.weight": (hidden, mlp),
    }
    for part, outputs in {"q": q, "k": kv, "v": kv}.items():
        block[f"self_attn.{part}_proj.weight"] = (outputs, hidden)
        if family == "qwen2":
            block[f"self_attn.{part}_proj.bias"] = (outputs,)
    if family in ("qwen3", "gemma3"):
        block |= {f"self_attn.{part}_norm.weight": (head,) for part in "qk"}
    if family == "gemma3":
        block |= {f"{part}_feedforward_layernorm.weight": (hidden,) for part in ("pre", "post")}
    prefix = "language_model.model" if family == "gemma3" else "model"
    yield f"{prefix}.embed_tokens.weight", (text["vocab_size"], hidden)
    for layer, (key, size) in product(range(text["num_hidden_layers"]), block.items()):
        yield f"{prefix}.layers.{layer}.{key}", size
    yield f"{prefix}.norm.weight", (hidden,)


def _vision_sizes(config: dict[str, Any]) -> Sizes:
    vision, tower = config["vision_config"], "vision_tower.vision_model"
    hidden, mlp, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    block: dict[str, tuple[int, ...]] = {f"self_attn.{part}_proj": (hidden, hidden) for part in ("q", "k", "v", "out")}
    block |= {"layer_norm1": (hidden,), "layer_norm2": (hidden,), "mlp.fc1": (mlp, hidden), "mlp.fc2": (hidden, mlp)}
    layers = range(vision["num_hidden_layers"])
    with_bias = {f"encoder.layers.{layer}.{key}": size for layer in layers for key, size in block.items()}
    with_bias |= {"embeddings.patch_embedding": (hidden, 3, patch, patch), "post_layernorm": (hidden,)}
    for key, size in with_bias.items():
        yield f"{tower}.{key}.weight", size
        yield f"{tower}.{key}.bias", size[:1]
    yield f"{tower}.embeddings.position_embedding.weight", ((vision["image_size"] // patch) ** 2, hidden)
    yield "multi_modal_projector.mm_input_projection_weight", (hidden, config["text_config"]["hidden_size"])
    yield "multi_modal_projector.mm_soft_emb_norm.weight", (hidden,)


def _save_tokenizer(model_type: str, folder: Path) -> None:
    """Byte-level BPE whose tokens are all bytes, "Yes", "No", and runs of up to four letters."""
    size, specials, _ = VOCABULARIES[model_type]
    runs = ("".join(run) for length in (2, 3, 4) for run in product("Ġ" + LETTERS, *[LETTERS] * (length - 1)))
    words = chain(sorted(pre_tokenizers.ByteLevel.alphabet()), ("Ye", "Yes", "No"), runs)
    tokens = list(islice(words, size - len(specials)))
    for token, index in specials.items():
        tokens.insert(index, token)
    ids = {token: index for index, token in enumerate(tokens)}
    splits = ((token[:cut], token[cut:]) for token in tokens if token not in specials for cut in range(1, len(token)))
    tokenizer = Tokenizer(models.BPE(ids, [(left, right) for left, right in splits if left in ids and right in ids]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(specials))
    settings = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "chat_template": CHATML}
    if model_type == "gemma3":
        tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 2)])
        settings = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "chat_template": GEMMA}
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    _write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **settings})


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")
