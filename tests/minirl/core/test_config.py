import math
from dataclasses import dataclass

import pytest

from minirl import Config, InputError, flag, setting


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("batch_size", 0, "1 or more"),
        ("batch_size", 2.0, "int"),
        ("batch_size", True, "int"),
        ("batch_size", None, "int"),
        ("keep_last", 0, "1 or more"),
        ("temperature", 0, "above 0"),
        ("top_p", 1.5, "1 or less"),
        ("learning_rate", math.nan, "a finite number"),
        ("learning_rate", "1e-5", "float"),
        ("algorithm", "ppo", "one of grpo, dr_grpo"),
        ("kl_in", "both", "one of loss, reward"),
        ("kl_estimator", "k4", "one of k1, k2, k3"),
    ],
)
def test_a_bad_setting_is_refused_by_its_flag_with_what_it_must_be(name, value, wanted):
    with pytest.raises(InputError, match=f"^{flag(name)} is .*, but must be {wanted}"):
        Config(**{name: value})


def test_resuming_needs_a_folder():
    with pytest.raises(InputError, match="--resume needs --out"):
        Config(resume=True)


def test_the_kl_estimator_follows_where_the_kl_acts_unless_it_is_given():
    configs = Config(), Config(kl_in="reward"), Config(kl_in="reward", kl_estimator="k2")
    assert [config.estimator for config in configs] == ["k3", "k1", "k2"]


def test_a_subclass_has_its_own_settings_checked_even_with_annotations_as_text():
    @dataclass(frozen=True, kw_only=True)
    class Mine(Config):
        group_size: "int | None" = setting(None, "replies to a task", least=2)

    assert Mine(group_size=2).group_size == 2
    with pytest.raises(InputError, match="--group-size is 1"):
        Mine(group_size=1)
