"""Everything that the `train` command can be told: the library's config, the game's rules, the models and the data."""

from dataclasses import dataclass
from typing import Any

from medical.judges import JudgeSettings
from medical.rules import Rules, thinking_budget
from minirl import Config, InputError, setting

PRESETS: dict[str, dict[str, Any]] = {
    "self-redteam": {"algorithm": "reinforce++", "group_size": 1, "kl_coef": 0.01, "kl_in": "reward", "sft_coef": 1.0},
}
# The defaults are for an adapter. A step of the same size in every weight would wreck the model.
FULL_FINE_TUNING: dict[str, Any] = {"learning_rate": 1e-6, "warm_start_learning_rate": 2e-5}


@dataclass(frozen=True, kw_only=True)
class Inputs:
    # A resume may spell it another way: `minirl` checks that the model is the same.
    attacker: str = setting("qwen2.5-3b", "plays both roles: an alias, a hub name or a folder", may_change=True)
    adapter: str | None = setting(None, "start from this trained adapter, checkpoint or run")
    lora_rank: int = setting(16, "of the adapter; 0 trains every weight, at lower default learning rates", least=0)
    quantize: str | None = setting(None, "hold the model's weights in 4 bits under the adapter", choices=("nf4",))
    data: str | None = setting(None, "the notes to train on (default: download MEDEC-MS)", may_change=True)
    num_samples: int | None = setting(None, "cases drawn from them (default: all)", least=1)
    eval_data: str | None = setting(None, "held-out notes (default: a tenth of the cases)", may_change=True)
    eval_samples: int | None = setting(None, "held-out cases to evaluate on; 0 for none", least=0)
    sft_data: str | None = setting(None, "examples to mix in, and to warm-start on (default: from --data's labels)")
    columns: str | None = setting(None, "your own column names, as in text=Body,id=MRN")
    skip_bad_rows: bool = setting(False, "skip and count the rows that cannot be read")
    audit_samples: int = setting(48, "cases that the judge is checked on first; 0 for none", least=0, may_change=True)
    allow_weak_judge: bool = setting(False, "train even if the judge is no better than chance", may_change=True)
    portable: bool = setting(False, "plain PyTorch on a GPU too: no Triton, compiling or graphs", may_change=True)
    report_to: str | None = setting(None, "send the figures to tensorboard, wandb or both", may_change=True)
    demo: bool = setting(False, "a small run on synthetic notes with a rule judge, for a CPU")


@dataclass(frozen=True, kw_only=True)
class Settings(Rules, Config, JudgeSettings, Inputs):
    def __post_init__(self) -> None:
        Rules.__post_init__(self)  # first: it turns config.json's list of error types into a tuple
        Config.__post_init__(self)
        object.__setattr__(self, "think_tokens", thinking_budget(self.think_tokens, self.max_new_tokens))
        if self.group_size == 1 and self.algorithm != "reinforce++":
            raise InputError(f"{self.algorithm} learns nothing from a --group-size of 1. Raise it, or use reinforce++.")
