"""The settings that a user need not repeat: a resumed run's, and an adapter's."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from medical.evaluation.models import find_trained, has_attacker, model_name
from medical.training.judges import FORMULARY_JUDGE
from medical.training.settings import Settings
from minirl import InputError, Run

NAMES = [spec.name for spec in fields(Settings)]


def complete(given: Mapping[str, Any]) -> Settings:
    """Each overrides the last: the defaults, the adapter's settings, the resumed run's, and those given."""
    values = dict(given)
    adapter = values.get("adapter")
    if values.get("resume") is True and isinstance(values.get("out"), str | Path):
        saved = Run(values["out"]).settings
        values = {name: value for name, value in saved.items() if name in NAMES} | values
        if adapter == saved.get("adapter"):
            adapter = None  # it may be gone by now, and the run has its own copy
    if isinstance(adapter, str):
        values = _with_adapter(adapter, values)
    return Settings(**values | _absolute_paths(Settings(**values)))


def _absolute_paths(settings: Settings) -> dict[str, Any]:
    """So that the run resumes from any directory."""
    paths = {"attacker": model_name(settings.attacker)}
    for name, judge in {"judge": settings.judge, "appeal_judge": settings.appeal_judge}.items():
        if judge and judge != FORMULARY_JUDGE and Path(judge).expanduser().is_dir():
            paths[name] = model_name(judge)
    for name in ("data", "eval_data", "sft_data"):
        if path := getattr(settings, name):
            paths[name] = str(Path(path).expanduser().absolute())
    return paths


def _with_adapter(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """An adapter knows its base model and how that was held, its rank, its prompts and whose it is."""
    if not (trained := find_trained(name, with_roles=True)):
        raise InputError(f"--adapter {name} is not a run, or a folder with a LoRA's adapter_config.json.")
    if not trained.adapter:
        raise InputError(f"{name} was trained in full, so it has no adapter. Pass --attacker {trained.folder} instead.")
    if values.get("lora_rank", trained.rank) != trained.rank:
        raise InputError(f"--lora-rank is {values['lora_rank']}, but {name} has rank {trained.rank}. Leave it out.")
    known = {"attacker": trained.model} | {key: trained.settings.get(key) for key in ("direct_chat_no_cot", "quantize")}
    known = {setting: value for setting, value in known.items() if value is not None}
    if trained.settings.get("separate_adapters") or has_attacker(trained.folder):
        known["separate_adapters"] = True
    if "attacker" in trained.settings:
        known["prompts"] = replace(trained.rules.prompts, judge={})
    return known | values | {"adapter": str(trained.folder), "lora_rank": trained.rank}
