"""A small game that runs on a CPU: synthetic notes from a formulary, and a rule judge that knows the formulary."""

from typing import Any

from medical.demo.judge import RuleJudge
from medical.demo.notes import NOTICE, make_cases

DEMO_SETTINGS: dict[str, Any] = {
    "attacker": "smollm2-135m",
    "judge": "formulary",
    "error_types": ("dosage",),
    "direct_chat_no_cot": True,  # a model this small does not reason, and the tokens would double the time
    "max_new_tokens": 24,
    "max_prompt_tokens": 256,
    "batch_size": 6,
    "warm_start_steps": 40,
    "warm_start_learning_rate": 6e-4,
    "learning_rate": 1e-4,
    "kl_coef": 0.0,
    "max_steps": 20,
    "eval_every": 10,
}

__all__ = ["DEMO_SETTINGS", "NOTICE", "RuleJudge", "make_cases"]
