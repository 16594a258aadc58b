"""From the `train` command's flags to its settings."""

import argparse
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from medical.cli.flags import add_flags, given
from medical.demo import DEMO_SETTINGS
from medical.judges import JudgeSettings
from medical.models import find_assessor, model_name
from medical.rules import Rules
from medical.settings import PRESETS, Inputs, Settings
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
    """Each overrides the one before: the defaults, the demo's, the resumed run's, the preset, and what was typed."""
    typed, custom = given(args, Settings), _custom(args.custom_configs)
    for name in typed.keys() & custom.keys():
        if typed[name] != custom[name]:
            raise InputError(f"{flag(name)} is {typed[name]}, but --custom-configs says {custom[name]}. Give it once.")
    values = PRESETS.get(args.preset, {}) | custom | typed
    if values.get("sft_data"):
        values = {"sft_coef": 1.0} | values
    if values.get("resume") and isinstance(values.get("out"), str):
        values = {name: value for name, value in Run(values["out"]).settings.items() if name in NAMES} | values
    elif isinstance(values.get("adapter"), str):
        values = _from_adapter(values["adapter"]) | {name: value for name, value in values.items() if name != "adapter"}
    if values.get("demo"):
        values = DEMO_SETTINGS | values
    Settings(**values)  # the types are right from here on
    values["attacker"] = model_name(values.get("attacker", Settings.attacker))
    for name in ("data", "eval_data", "sft_data"):  # so that the run resumes from any directory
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
    if unknown := [name for name in custom if name not in NAMES]:
        raise InputError(f'--custom-configs has "{unknown[0]}", which is no setting. They are named as the flags are.')
    return {name: tuple(value) if isinstance(value, list) else value for name, value in custom.items()}


def _from_adapter(name: str) -> dict[str, Any]:
    """An adapter knows its base model and its rank, so the user need not repeat them."""
    folder = (find_assessor(name).adapter if Path(name).expanduser().is_dir() else None) or Path(name).expanduser()
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        base = {"attacker": config["base_model_name_or_path"]} if config.get("base_model_name_or_path") else {}
        return {"adapter": str(folder.resolve()), "lora_rank": config["r"], **base}
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"--adapter {name} is not a run, or a folder with a LoRA's adapter_config.json.") from error
