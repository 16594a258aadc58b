"""Finding a model by folder or hub name. What can be checked without the weights is checked before fetching them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from tqdm import tqdm

from minirl.errors import InputError
from minirl.model.architecture import Architecture, check_family
from minirl.model.chat import Chat
from minirl.model.nf4 import BLOCK

INDEX = "model.safetensors.index.json"
TOKENIZER_FILES = [
    "tokenizer*.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "*_tokens*.json",
    "chat_template.*",
]
SMALL_FILES = ["config.json", "generation_config.json", INDEX, *TOKENIZER_FILES]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    shape: Architecture
    chat: Chat

    def quantized(self, quantize: str | None) -> "ModelFiles":
        """The same model, to be planned for and loaded with its blocks' linears in 4 bits. None changes nothing."""
        if quantize is None:
            return self
        if quantize != "nf4":
            raise InputError(f'quantize is "{quantize}", but must be "nf4" or None.')
        sizes = [(inputs, outputs) for inputs, parts in self.shape.linears.values() for outputs in parts.values()]
        if any(inputs % 2 or inputs * outputs % BLOCK for inputs, outputs in sizes):
            raise InputError(f"{self.name} has weights that do not divide into nf4's blocks. Load it unquantised.")
        return replace(self, shape=replace(self.shape, quantize=quantize))

    def weight_files(self) -> list[Path]:
        """Fetches them, if the model is on the hub."""
        names = ["model.safetensors"]
        if (self.folder / INDEX).exists():
            weight_map = read_json(self.folder / INDEX).get("weight_map")
            if not weight_map or not isinstance(weight_map, dict):
                raise InputError(f'{self.folder / INDEX} has no "weight_map". Fetch it again.')
            names = sorted(set(map(str, weight_map.values())))
        for name in names:
            if not (self.folder / name).is_file() and not Path(self.name).is_dir():
                # The folder is named after its commit, so the weights are those of the config that was checked.
                with _hub_errors(self.name), suppress(hub_errors.RemoteEntryNotFoundError):
                    huggingface_hub.hf_hub_download(self.name, name, revision=self.folder.name)
            if not (self.folder / name).is_file():
                raise InputError(f"{self.name} has no {name}. Weights are read from safetensors files only.")
        return [self.folder / name for name in names]


def find_model(name_or_path: str | os.PathLike[str]) -> ModelFiles:
    """A model's architecture and tokenizer, without touching its weights."""
    from transformers import AutoConfig, AutoTokenizer  # takes seconds, which `--help` should not wait for

    name = os.path.expanduser(name_or_path)
    folder = Path(name) if os.path.isdir(name) else _fetch_small_files(name)
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json, so it is not a Hugging Face model.")
    model_type = read_json(folder / "config.json").get("model_type")
    reading = "config.json"
    try:
        check_family(model_type)
        config = AutoConfig.from_pretrained(folder)
        shape = Architecture.from_config(config)
        if not any((folder / file).exists() for file in ("tokenizer.json", "tokenizer.model", "vocab.json")):
            raise InputError("There is no tokenizer.json.")
        reading = "the tokenizer"
        tokenizer = AutoTokenizer.from_pretrained(folder)
    except Exception as error:  # transformers and tokenizers raise anything, plain Exception too, on a damaged file
        place = name if isinstance(error, InputError) else f"{name}, reading {reading}"
        raise InputError(f"{place}: {' '.join(str(error).split())[:300]}") from error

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


class _NoBar(tqdm):
    """The hub's client draws its bars even when every file is cached."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def _fetch_small_files(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or Path(name).exists():
        raise InputError(f'"{name}" is neither a model\'s folder nor a hub name such as Qwen/Qwen2.5-3B-Instruct.')
    with _hub_errors(name):
        # A file first: a gated model lists its files to anyone, and refuses only when one is fetched.
        huggingface_hub.hf_hub_download(name, "config.json")
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=SMALL_FILES, tqdm_class=_NoBar))


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    access = f"accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN"
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise InputError(f"{name} is gated. To get access, {access}.") from error
    except Exception as error:  # the hub's client, and the HTTP library under it, share no base class
        reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise InputError(
            f'"{name}" is not a folder, and could not be fetched from the Hugging Face hub ({reason}). '
            f"Check the name and the connection. If the model is gated or private, {access}."
        ) from error
