"""Checkpoints: a PEFT adapter with the optimizer's state beside it, all in safetensors, so nothing is unpickled.

The reference is the checkpoint of step 0. Data order and random numbers follow from the seed and the step.
"""

import os
import shutil
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from minirl.errors import InputError
from minirl.model.lora import Lora
from minirl.runs.folder import Run
from minirl.step import Learner

OPTIMIZER = "optimizer.safetensors"


def save(run: Run, learner: Learner, step: int) -> None:
    """A checkpoint is whole or absent: it is written under another name, flushed, and then renamed."""
    folder = run.folder / "checkpoints" / f"step_{step:06d}"
    if folder.exists():
        return
    partial = folder.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    learner.lora.save(partial, learner.policy.name)
    state = {
        f"{name}/{kind}": value.cpu()
        for name, parameter in learner.lora.tensors.items()
        for kind, value in learner.optimizer.state.get(parameter, {}).items()
    }
    save_file(state, partial / OPTIMIZER)
    for path in partial.iterdir():
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
    partial.rename(folder)
    prune(run, learner.config.keep_last)


def prune(run: Run, keep_last: int) -> None:
    """A checkpoint loses its name before its files, so that none is ever found half deleted."""
    saved, doomed = run.checkpoints, run.folder / "checkpoints" / ".pruned"
    shutil.rmtree(doomed, ignore_errors=True)
    for step in sorted(saved.keys() - {0, run.best, *list(saved)[-keep_last:]}):
        saved[step].rename(doomed)
        shutil.rmtree(doomed)


def restore(run: Run, learner: Learner) -> int | None:
    """Go back to the newest checkpoint, logs included. Returns its step, or None if there is none."""
    saved = run.checkpoints
    if not saved:
        run.trim(-1)
        return None
    if 0 not in saved:
        raise InputError(f"{run.folder} has lost checkpoints/step_000000, which is the run's reference.")
    step = max(saved)
    _load_adapter(saved[0], learner)
    learner.policy.reset_reference()
    _load_adapter(saved[step], learner)
    try:
        stored = load_file(saved[step] / OPTIMIZER)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{saved[step] / OPTIMIZER} is missing or damaged ({error}).") from error
    state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, value in stored.items():
        name, kind = key.split("/")
        state[list(learner.lora.tensors).index(name)][kind] = value
    learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": dict(state)})
    run.trim(step)
    return step


@torch.no_grad()
def _load_adapter(folder: Path, learner: Learner) -> None:
    ours, stored = learner.lora, Lora.load(folder, learner.policy.shape, "cpu")
    if (stored.rank, stored.alpha) != (ours.rank, ours.alpha):
        raise InputError(f"{folder} has rank {stored.rank} and alpha {stored.alpha}, not {ours.rank} and {ours.alpha}.")
    for name, tensor in ours.tensors.items():
        tensor.copy_(stored.tensors[name])
