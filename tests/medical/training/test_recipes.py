"""The game's own defaults, and where they give way."""

import json
from dataclasses import replace

import pytest

from medical import Settings
from medical.training.settings import PRESETS
from tests.medical.cli.world import settings_of
from tests.medical.report.runs import make_arm_run

OURS = {"lr_schedule": "linear", "adam_beta1": 0.5, "replay_share": 1, "repeat_coef": 3, "excuse_disputed": True}
PAPERS = {"lr_schedule": "constant", "adam_beta1": 0.9, "replay_share": 0, "repeat_coef": 0, "excuse_disputed": False}


def recipe(settings):
    return {name: getattr(settings, name) for name in OURS}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], OURS),
        (["--paper-defaults"], PAPERS),
        (["--preset", "self-redteam"], PAPERS),
        (["--preset", "self-redteam", "--replay-share", 1], PAPERS | {"replay_share": 1}),
        (["--reward-type", "medical_zero_sum"], OURS | {"repeat_coef": 0}),
        (["--reward-type", "medical_zero_sum", "--repeat-coef", 3], OURS),
        (["--algorithm", "reinforce++"], OURS | {"excuse_disputed": False}),
    ],
)
def test_a_new_run_has_the_defaults_that_its_flags_leave(flags, expected):
    assert recipe(settings_of(*flags)) == expected


def test_a_caller_may_pass_what_the_preset_only_implies():
    assert recipe(Settings(**PRESETS["self-redteam"], adam_beta1=0.5)) == PAPERS | {"adam_beta1": 0.5}


def test_the_preset_acts_on_a_copy_and_later_copies_keep_their_changes():
    paper = replace(Settings(), **PRESETS["self-redteam"])
    assert recipe(paper) == PAPERS
    assert recipe(replace(paper, replay_share=1)) == PAPERS | {"replay_share": 1}


@pytest.mark.parametrize("absent", [[], ["lr_schedule", "replay_share", "repeat_coef", "excuse_disputed"]])
def test_a_resumed_run_keeps_what_it_began_with(tmp_path, absent):
    config = make_arm_run(tmp_path / "run", 15, **PAPERS).folder / "config.json"
    config.write_text(json.dumps({k: v for k, v in json.loads(config.read_text()).items() if k not in absent}))
    assert recipe(Settings(resume=True, out=config.parent)) == PAPERS
    assert recipe(settings_of("--resume", "--out", config.parent)) == PAPERS
