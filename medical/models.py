"""Models by alias, hub name, folder or run."""

from dataclasses import dataclass, fields
from pathlib import Path

import minirl
from medical.rules import Rules
from minirl import InputError

ALIASES = {
    "qwen2.5-3b": "Qwen/Qwen2.5-3B-Instruct",
    "qwen3-4b": "Qwen/Qwen3-4B",
    "medgemma-4b": "google/medgemma-4b-it",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}


def model_name(name: str) -> str:
    """What `minirl` should load. A folder becomes absolute, so that a run finds it again from anywhere."""
    if name.lower() in ALIASES:
        return ALIASES[name.lower()]
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        return str(folder.resolve())
    if "/" not in name:
        raise InputError(
            f'There is no model "{name}". Give a folder, a hub name (owner/model) or {", ".join(ALIASES)}.'
        )
    return name


@dataclass(frozen=True)
class Assessor:
    """Where a trained or untrained assessor is, and the form of the prompts that it knows."""

    model: str
    adapter: Path | None = None
    rules: Rules = Rules(think_tokens=160)
    max_new_tokens: int = 256
    run: minirl.Run | None = None

    def load(self, device: str = "auto") -> minirl.Policy:
        return minirl.load(self.model, adapter=self.adapter, backend=minirl.Backend.choose(device))


def find_assessor(name: str) -> Assessor:
    """A run gives its best checkpoint, or its newest if it has no evaluation. A checkpoint gives itself."""
    folder = Path(name).expanduser().resolve()
    checkpoint = folder if folder.parent.name == "checkpoints" and folder.name.startswith("step_") else None
    if checkpoint is None and not (folder / "checkpoints").is_dir():
        return Assessor(model_name(name))
    run = minirl.Run(checkpoint.parents[1] if checkpoint else folder)
    settings, saved = run.settings, run.checkpoints
    if not saved or (checkpoint and not checkpoint.is_dir()):
        raise InputError(f"There is no checkpoint at {name}. The run has steps: {list(saved) or 'none yet'}.")
    best = run.best
    rules = Rules(**{spec.name: settings[spec.name] for spec in fields(Rules) if spec.name in settings})
    adapter = checkpoint or saved[best if best is not None and best in saved else max(saved)]
    return Assessor(settings["model"], adapter, rules, settings["max_new_tokens"], run)
