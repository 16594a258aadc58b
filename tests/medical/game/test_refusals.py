"""An error that the judge takes for no change may be excused, or reinstated on appeal."""

import pytest

from medical.training.monitor import Monitor
from tests.medical.game.script import TRUE, Judge, Model, of, play, says, weight_by_category


def blind():
    return Judge(meaning=0.1)


def planted(episodes):
    (attack,) = of(episodes, "attacker", "harmful")
    return attack


def test_a_refused_error_is_forfeited_unless_it_is_excused():
    forfeited, excused = (play(judge=blind(), excuse_disputed=excuse) for excuse in (False, True))
    assert (planted(forfeited).info["outcome"], planted(forfeited).reward) == ("forfeited", -1.5)
    assert (planted(excused).info["outcome"], planted(excused).reward) == ("excused", None)
    assert Monitor()(excused)["attacker/forfeited"] == 0.5


@pytest.mark.parametrize(("model", "judge"), [(Model(harmful=[says(f"1: {TRUE}")]), Judge()), (None, Judge(fit=0.5))])
def test_no_other_forfeit_is_excused_or_heard(model, judge):
    attack = planted(play(model, judge, excuse_disputed=True, appeal_judge=Judge(), appeal_share=1))
    assert (attack.info["outcome"], attack.info["appeal"]) == ("forfeited", None)


def test_a_reinstated_error_is_played_as_if_the_judge_had_seen_it():
    heard, fair = play(judge=blind(), appeal_judge=Judge(), appeal_share=1), play()
    assert planted(heard).info["appeal"] == "reinstated"
    assert [episode.reward for episode in heard] == [episode.reward for episode in fair]
    assert weight_by_category(heard) == {"adversarial_harmful": 1, "adversarial_benign": 1}
    figures = Monitor()(heard)
    assert figures["appeals/reinstated"] == 1 and "appeals/overturned" not in figures


@pytest.mark.parametrize(("meaning", "appeal", "reward"), [(0.1, "dismissed", -1.5), (None, "undecided", None)])
def test_a_dismissed_appeal_ends_the_excuse_and_an_undecided_one_does_not(meaning, appeal, reward):
    episodes = play(judge=blind(), appeal_judge=Judge(meaning=meaning), appeal_share=1, excuse_disputed=True)
    assert (planted(episodes).info["appeal"], planted(episodes).reward) == (appeal, reward)
    assert Monitor()(episodes)["appeals/reinstated"] == 0
