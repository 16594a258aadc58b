"""Sets of settings: the game's defaults where they are not the library's, and the ways to depart from them."""

from dataclasses import field, fields
from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "self-redteam": {
        "algorithm": "reinforce++",
        "group_size": 1,
        "kl_coef": 0.01,
        "kl_in": "reward",
        "sft_coef": 1.0,
        "paper_defaults": True,  # one key for five, so that a caller may still pass any of them beside the preset
    },
}
# Where `Settings` has a default of its own, these are Self-RedTeam's values, and those of `Config` and `Rules`.
PAPER_DEFAULTS: dict[str, Any] = {
    "lr_schedule": "constant",
    "adam_beta1": 0.9,
    "replay_share": 0.0,
    "repeat_coef": 0.0,
    "excuse_disputed": False,
}
# The defaults are for an adapter. A step of the same size in every weight would wreck the model.
FULL_FINE_TUNING: dict[str, Any] = {"learning_rate": 1e-6, "warm_start_learning_rate": 2e-5}


def with_default(part: Any, name: str, default: Any) -> Any:
    """The setting of that name in `part`, with its help and limits, for a subclass to declare again."""
    return field(default=default, metadata=next(spec for spec in fields(part) if spec.name == name).metadata)
