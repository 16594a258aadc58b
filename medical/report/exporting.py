"""A checkpoint as a whole model with its card, for plain transformers to load."""

import os
from pathlib import Path

import torch
from safetensors import SafetensorError

import minirl
from medical.evaluation.models import find_trained
from medical.report.model_card import model_card
from minirl import InputError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def export(run: str, destination: Path, dtype: str = "float32", base_model: str | None = None) -> Path:
    """Returns the checkpoint that was written: a run's best, or the one named."""
    if not (trained := find_trained(run)):
        raise InputError(f"{run} is not a run, or one of its checkpoints.")
    folder = destination.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{destination} is not an empty folder. Choose another.")
    above = next(path for path in folder.parents if path.exists())
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise InputError(f"{destination} cannot be written: {above} is a file or read-only. Choose another folder.")
    files, card = trained.files(base_model), model_card(trained, dtype)

    backend = minirl.Backend()  # fp32, so merging rounds nothing
    policy = minirl.load(files, adapter=trained.adapter, backend=backend, with_roles=False)
    with minirl.replacing(folder) as unfinished:
        try:
            policy.save(unfinished, DTYPES[dtype])
        except SafetensorError as error:
            raise OSError(f"{destination} could not be written: {error}") from error
        (unfinished / "README.md").write_text(card, encoding="utf-8")
    return trained.folder
