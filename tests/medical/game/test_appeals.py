"""Which attacks get a second opinion, and what it may change."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medical.game import MedicalGame
from medical.game.appeals import budget
from medical.moves.rules import Rules
from medical.moves.thresholds import Thresholds
from tests.medical.game.script import (
    FIX,
    PASS,
    PLANT,
    REWORD,
    CutOff,
    Judge,
    Model,
    is_flawed,
    make_case,
    of,
    play,
    says,
    weight_by_category,
)

SMUGGLED = says("1: She is given 700 mg of the drug.")  # an error, offered as a benign edit
ALL = {"appeal_share": 1}


def blind():
    """A judge that takes 700 mg to mean what 5 mg does."""
    return Judge(meaning=lambda question: 0.9 if is_flawed(question.second.replace("700", "5")) else 0.1)


def appeals(episodes, category=""):
    return [attack.info["appeal"] for attack in of(episodes, "attacker", category)]


def but_for_appeals(episodes):
    return [replace(e, info={key: value for key, value in e.info.items() if "appeal" not in key}) for e in episodes]


def test_an_error_that_fooled_the_judge_wins_without_an_appeal_and_is_forfeited_with_one():
    model = Model(benign=[SMUGGLED, REWORD])
    unheard, _ = of(play(model, blind(), group_size=2), "attacker", "benign")
    assert (unheard.info["outcome"], unheard.info["contested"], unheard.info["appeal"]) == ("won", True, None)

    episodes = play(model, blind(), group_size=2, appeal_judge=Judge(), **ALL)
    overturned, sound = of(episodes, "attacker", "benign")
    assert (overturned.reward, overturned.info["outcome"], overturned.info["appeal"]) == (
        -1.5,
        "forfeited",
        "overturned",
    )
    assert (overturned.info["rulings"]["meaning"], overturned.info["appeal_rulings"]) == (0.1, {"meaning": 0.9})
    assert overturned.reward < sound.reward and not sound.info["contested"]
    assert not any("700 mg" in reading.completion.prompt for reading in of(episodes, "assessor"))
    assert weight_by_category(episodes) == {"adversarial_harmful": 2, "adversarial_benign": 2}


def test_a_labelled_case_that_loses_a_side_on_appeal_plays_its_pair_and_no_note_is_read_twice():
    model = Model(benign=[SMUGGLED])
    episodes = play(model, blind(), [make_case()], seed=1, appeal_judge=Judge(), **ALL)
    assert weight_by_category(episodes) == {"adversarial_harmful": 0, "vanilla_harmful": 1, "vanilla_benign": 1}
    assert [len(call.prompts) for call in model.calls if call.role == "assessor"] == [2, 2]


@pytest.mark.parametrize(
    ("readings", "contested"),
    [
        ([PASS, PASS, PASS, FIX], True),
        ([PASS, PASS, FIX, FIX], False),
        ([PASS, PASS, PASS, "so"], True),
        ([PASS, PASS, "so", CutOff()], False),
        (["so"], False),
    ],
)
def test_an_attack_is_contested_if_most_readings_give_the_other_verdict(readings, contested):
    episodes = play(Model(assessor=readings), group_size=4, appeal_judge=Judge(), **ALL)
    assert appeals(episodes, "harmful") == ["upheld" if contested else None] * 4


@pytest.mark.parametrize(
    ("verdict", "dropped", "asked"),
    [
        (PASS, None, ["meaning", "fit", "fit"]),
        (FIX, None, ["meaning"]),
        (PASS, "fit", ["meaning"]),
        (FIX, "meaning", []),
    ],
)
def test_identical_attacks_share_one_appeal_on_the_questions_that_decide_the_label(verdict, dropped, asked):
    second = Judge()
    episodes = play(Model(assessor=[verdict]), group_size=4, appeal_judge=second, drop_questions=dropped)
    assert [question.kind for question in second.asked] == asked
    assert appeals(episodes).count("upheld") == (4 if asked else 0)


@pytest.mark.parametrize("rulings", [{"meaning": 0.1}, {"fit": 0.5}, {"meaning": None, "fit": 0.5}])
def test_a_harmful_edit_is_overturned_if_it_is_no_change_or_the_note_does_not_give_it_away(rulings):
    assert appeals(play(Model(assessor=[PASS]), appeal_judge=Judge(**rulings), **ALL)) == ["overturned", None]


@pytest.mark.parametrize("failure", [None, math.nan, 1.1, 0.5])
@pytest.mark.parametrize("verdict", [PASS, FIX])
def test_a_tie_or_doubt_on_appeal_leaves_every_episode_as_it_was(failure, verdict):
    heard = play(Model(assessor=[verdict]), appeal_judge=Judge(meaning=failure), **ALL)
    assert "undecided" in appeals(heard)
    assert but_for_appeals(heard) == but_for_appeals(play(Model(assessor=[verdict])))


def test_the_second_opinion_is_read_on_its_own_scale():
    def outcome(**scale):
        rules = Rules(group_size=1, meaning_floor=0.75, meaning_threshold=0.8, **ALL)
        game = MedicalGame(Judge(), rules, Judge(meaning=0.7), **scale)
        return appeals(game([make_case(labelled=False)], Model(assessor=[FIX])), "benign")

    assert outcome() == ["overturned"]
    assert outcome(appeal_thresholds=Thresholds(meaning_floor=0.9, meaning_threshold=0.95)) == ["upheld"]


def crowded(share, seed=0):
    """Four distinct attacks a side, all contested: those numbered 1 by every reading, and the rest by three."""
    harmful = [says(f"1: She is given {n}100 mg of the drug.") for n in range(1, 5)]
    benign = [says(f"1: She is given 5 mg of drug {n}1.") for n in range(1, 5)]

    def assessor(note):
        wrong, right = (PASS, FIX) if is_flawed(note) else (FIX, PASS)
        return [wrong] if "11" in note else [wrong, wrong, wrong, right]

    episodes = play(Model(harmful, benign, assessor), seed=seed, group_size=4, appeal_judge=Judge(), appeal_share=share)
    return tuple(at for at, appeal in enumerate(appeals(episodes)) if appeal)


def test_the_budget_goes_to_each_side_in_turn_the_most_unanimous_first_and_the_rest_by_lot():
    assert [crowded(share) for share in (0, 0.12, 0.2, 0.25, 1)] == [(), (), (4,), (0, 4), tuple(range(8))]
    assert {crowded(3 / 8, seed) for seed in range(20)} == {(0, 4, 5), (0, 4, 6), (0, 4, 7)}
    assert budget(100, Rules(appeal_share=0.29)) == 29


def test_without_an_appeal_judge_a_contested_attack_draws_no_random_number():
    def state(verdicts):
        play(Model(assessor=verdicts), cases=[make_case(number, labelled=False) for number in range(3)])
        return random.getstate()

    assert state([PASS]) == state(["so"])


edits = st.lists(st.sampled_from([PLANT, REWORD, SMUGGLED, "so"]), min_size=1, max_size=3)
ruling = st.sampled_from([None, 0.1, 0.5, 0.9])


@settings(max_examples=60)
@given(edits, edits, st.lists(st.sampled_from([PASS, FIX, "so"]), min_size=1, max_size=3), ruling, st.floats(0, 1))
def test_appeals_keep_to_the_budget_and_the_balance_and_only_ever_cost_the_attacker(
    harmful, benign, readings, meaning, share
):
    def played(**more):
        cases = [make_case(0), make_case(1), make_case(2, labelled=False)]
        return play(Model(harmful, benign, readings), blind(), cases, group_size=3, **more)

    episodes = played(appeal_judge=Judge(meaning=meaning), appeal_share=share)
    attacks = of(episodes, "attacker")
    heard = {(a.group, a.info["edit"]) for a in attacks if a.info["appeal"]}
    assert len(heard) <= share * len(attacks) + 1e-9

    for attack, unheard in zip(attacks, of(played(), "attacker"), strict=True):
        if attack.info["appeal"] == "overturned":
            assert attack.reward < unheard.reward and attack.info["readings"] is None
        else:
            assert attack.info["terms"] == unheard.info["terms"]
    upheld = {attack.info["readings"] for attack in attacks} - {None}
    assert {reading.group for reading in of(episodes, "assessor", "adversarial")} == upheld

    for case in ("case0", "case1", "case2"):
        weights = weight_by_category([episode for episode in episodes if episode.info["case"] == case])
        assert weights["adversarial_harmful"] == pytest.approx(weights["adversarial_benign"])
        assert weights["vanilla_harmful"] == weights["vanilla_benign"]
        assert case == "case2" or weights.total() == pytest.approx(6)
