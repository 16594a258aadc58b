"""From the `train` command's flags to its settings."""

import argparse
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from medical.cli.flags import OTHER_NAMES, add_flags, given
from medical.demo import DEMO_SETTINGS
from medical.judges import FORMULARY_JUDGE, JudgeSettings
from medical.models import find_trained, model_name
from medical.rules import Rules
from medical.settings import FULL_FINE_TUNING, PRESETS, Inputs, Settings
from minirl import Config, InputError, Run, flag

NAMES = [spec.name for spec in fields(Settings)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--attacker MODEL] [--judge MODEL] [--data FILE] [--out FOLDER] [more flags]"
    parser.add_argument("--preset", choices=PRESETS, help="a recipe, which other flags override")
    parser.add_argument("--custom-configs", "--custom_configs", metavar="JSON", help="any settings, as one object")
    groups = {"model and data": Inputs, "judge": JudgeSettings, "game": Rules, "training": Config}
    for title, settings in groups.items():
        add_flags(parser, title, settings)


def resolve(args: argparse.Namespace) -> Settings:
    """Each overrides the last: defaults, the demo's, the adapter's, the resumed run's, the preset, what was typed."""
    typed, custom = given(args, Settings), _custom(args.custom_configs)
    for name in typed.keys() & custom.keys():
        if typed[name] != custom[name]:
            raise InputError(f"{flag(name)} is {typed[name]}, but --custom-configs says {custom[name]}. Give it once.")
    values = PRESETS.get(args.preset, {}) | custom | typed
    adapter = values.get("adapter")
    if values.get("resume") and isinstance(values.get("out"), str):
        values = {name: value for name, value in Run(values["out"]).settings.items() if name in NAMES} | values
    if isinstance(adapter, str):
        values = _with_adapter(adapter, values)
    if values.get("sft_data"):
        values = {"sft_coef": 1.0} | values
    if values.get("lora_rank") == 0:
        values = FULL_FINE_TUNING | values
    if values.get("demo"):
        values = DEMO_SETTINGS | values
    settings = Settings(**values)  # the types are right from here on

    # Paths become absolute, so that the run resumes from any directory.
    values["attacker"] = model_name(settings.attacker)
    if settings.judge != FORMULARY_JUDGE and Path(settings.judge).expanduser().is_dir():
        values["judge"] = model_name(settings.judge)
    for name in ("data", "eval_data", "sft_data"):
        if values.get(name):
            values[name] = str(Path(values[name]).expanduser().absolute())
    return Settings(**values)


def _custom(text: str | None) -> dict[str, Any]:
    try:
        custom = json.loads("{}" if text is None else text)
    except ValueError as error:
        raise InputError(f"--custom-configs is not JSON: {error}.") from error
    if not isinstance(custom, dict):
        raise InputError("""--custom-configs must be one JSON object, such as '{"max_turns": 2}'.""")
    for key in custom:
        if _setting_name(key) not in NAMES:
            raise InputError(f'--custom-configs has "{key}", which is no setting. They are named as the flags are.')
    return {_setting_name(key): tuple(value) if isinstance(value, list) else value for key, value in custom.items()}


def _setting_name(key: str) -> str:
    key = key.replace("-", "_")
    return next((name for name, others in OTHER_NAMES.items() if key in others), key)


def _with_adapter(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """An adapter knows its base model and how that was held, its rank and the form of its replies."""
    if not (trained := find_trained(name)):
        raise InputError(f"--adapter {name} is not a run, or a folder with a LoRA's adapter_config.json.")
    if not trained.adapter:
        raise InputError(f"{name} was trained in full, so it has no adapter. Pass --attacker {trained.folder} instead.")
    if values.get("lora_rank", trained.rank) != trained.rank:
        raise InputError(f"--lora-rank is {values['lora_rank']}, but {name} has rank {trained.rank}. Leave it out.")
    known = {"attacker": trained.model} | {key: trained.settings.get(key) for key in ("direct_chat_no_cot", "quantize")}
    known = {setting: value for setting, value in known.items() if value is not None}
    return known | values | {"adapter": str(trained.folder), "lora_rank": trained.rank}
