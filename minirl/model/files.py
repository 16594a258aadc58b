"""Finding a model by folder or hub name. What can be checked without the weights is checked before fetching them."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from minirl.errors import InputError
from minirl.model.architecture import Architecture, check_family
from minirl.model.chat import Chat

SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]
INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    shape: Architecture
    chat: Chat

    def weight_files(self) -> list[Path]:
        """Fetches them, if the model is on the hub."""
        names = ["model.safetensors"]
        if (self.folder / INDEX).exists():
            names = sorted(set(read_json(self.folder / INDEX).get("weight_map", {}).values()))
        folder = self.folder if Path(self.name).is_dir() else _download(self.name, names)
        for name in names:
            if not (folder / name).is_file():
                raise InputError(f"{self.name} has no {name}. Weights are read from safetensors files only.")
        return [folder / name for name in names]


def find_model(name_or_path: str | os.PathLike[str]) -> ModelFiles:
    """A model's architecture and tokenizer, without touching its weights."""
    from transformers import AutoConfig, AutoTokenizer  # takes seconds, which `--help` should not wait for

    name = os.path.expanduser(name_or_path)
    folder = Path(name) if Path(name).is_dir() else _download(name, SMALL_FILES)
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json, so it is not a Hugging Face model.")
    model_type = read_json(folder / "config.json").get("model_type")
    try:
        check_family(model_type)
        config = AutoConfig.from_pretrained(folder)
        shape = Architecture.from_config(config)
        if not any((folder / file).exists() for file in ("tokenizer.json", "tokenizer.model", "vocab.json")):
            raise InputError("There is no tokenizer.json.")
        tokenizer = AutoTokenizer.from_pretrained(folder)
    except Exception as error:  # transformers and tokenizers raise anything, plain Exception too, on a damaged file
        raise InputError(f"{name}: {' '.join(str(error).split())[:300]}") from error

    # Of the generation config only the stop ids count: its sampling settings must not override the run's.
    generation = read_json(path) if (path := folder / "generation_config.json").exists() else {}
    stops = [
        generation.get("eos_token_id"),
        *(getattr(c, "eos_token_id", None) for c in (config, config.get_text_config())),
    ]
    stop_ids = [token for stop in stops for token in (stop if isinstance(stop, list) else [stop]) if token is not None]
    if tokenizer.chat_template is None and (path := folder / "chat_template.json").exists():
        tokenizer.chat_template = read_json(path).get("chat_template")  # where a multimodal processor keeps it
    files = ModelFiles(name, folder, shape, Chat(tokenizer, stop_ids))
    if Path(name).is_dir():
        files.weight_files()
    return files


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} does not hold a JSON object.")
    return value


def _download(name: str, patterns: list[str]) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or Path(name).exists():
        raise InputError(f'"{name}" is neither a model\'s folder nor a hub name such as Qwen/Qwen2.5-3B-Instruct.')
    access = f"accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN"
    try:
        # A file first: a gated model lists its files to anyone, and refuses only when one is fetched.
        huggingface_hub.hf_hub_download(name, "config.json")
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except hub_errors.GatedRepoError as error:
        raise InputError(f"{name} is gated. To get access, {access}.") from error
    except Exception as error:  # the hub's client, and the HTTP library under it, share no base class
        reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise InputError(
            f'"{name}" is not a folder, and could not be fetched from the Hugging Face hub ({reason}). '
            f"Check the name and the connection. If the model is gated or private, {access}."
        ) from error
