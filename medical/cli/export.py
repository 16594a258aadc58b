"""Write a trained model, with its adapter merged in and a model card, for plain transformers to load."""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError

import minirl
from medical.model_card import model_card
from medical.models import find_trained
from minirl import InputError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run for its best checkpoint, or one checkpoint")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--dtype",
        default="float32",
        choices=DTYPES,
        help="bfloat16 is half the size, but rounds a small update away (default: float32)",
    )


def run(args: argparse.Namespace) -> None:
    if not (trained := find_trained(args.run)):
        raise InputError(f"{args.run} is not a run, or one of its checkpoints.")
    folder = args.folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{args.folder} is not an empty folder. Choose another.")
    above = next(path for path in folder.parents if path.exists())
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise InputError(f"{args.folder} cannot be written: {above} is a file or read-only. Choose another folder.")
    files, card = trained.files(), model_card(trained, args.dtype)

    print(f"Exporting {trained.folder}", file=sys.stderr)
    policy = minirl.load(files, adapter=trained.adapter, backend=minirl.Backend())  # fp32, so merging rounds nothing
    with TemporaryDirectory(prefix=".export-", dir=above) as scratch:  # the folder is whole or absent
        unfinished = Path(scratch, "model")
        try:
            policy.save(unfinished, DTYPES[args.dtype])
        except SafetensorError as error:
            raise OSError(f"{args.folder} could not be written: {error}") from error
        (unfinished / "README.md").write_text(card, encoding="utf-8")
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished.replace(folder)
    print(f"Wrote the model to {folder}")
