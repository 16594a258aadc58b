"""Changing a copy of a model's folder."""

import json

from safetensors.torch import load_file, save_file


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    """`change` takes the stored tensors and returns the ones to store."""
    save_file(change({key: tensor.clone() for key, tensor in load_file(path).items()}), path, {"format": "pt"})
