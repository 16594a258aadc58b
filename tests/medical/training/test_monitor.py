from dataclasses import replace

import pytest

from medical.training.monitor import Monitor
from tests.medical.game.script import (
    FIX,
    PASS,
    PLANT,
    REWORD,
    TRUE,
    CutOff,
    Judge,
    Model,
    make_case,
    perfect,
    play,
    says,
)

CASES = [make_case(number, labelled=False) for number in range(4)]
FOUL = says(f"1: {TRUE}")


def varied(prompt):
    case = int(prompt.split()[3])
    return [says(f"1: She is given {case + 1}{attempt}00 mg of the drug.") for attempt in range(4)]


def mostly_right(note):
    return [*perfect(note) * 2, FIX, PASS]


def step(judge=None, **scripts):
    return play(Model(**{"harmful": varied, "assessor": mostly_right} | scripts), judge, CASES, group_size=4)


def alarms(steps, **options):
    monitor = Monitor(**options)
    return [alarm for episodes in steps for alarm in monitor(episodes)["alarms"]]


def test_a_healthy_run_sounds_no_alarm():
    assert alarms([step()] * 30) == []


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ({"assessor": [PASS]}, "The assessor answers CORRECT on 100%"),
        ({"assessor": [FIX]}, "The assessor answers error on 100%"),
        ({"assessor": ["so", "so", "so", PASS]}, "75% of the assessor's replies are malformed"),
        ({"judge": Judge(meaning=0.9)}, "The judge finds the meaning changed in 100%"),
        ({"judge": Judge(meaning=0.1)}, "The judge finds the meaning kept in 100%"),
        ({"judge": Judge(realism=None)}, "The judge gives no ruling on 100%"),
        ({"harmful": [PLANT, FOUL, FOUL, "so"], "benign": [REWORD, FOUL]}, "62% of attacks are malformed or forfeited"),
        ({"harmful": [PLANT, FOUL, FOUL, CutOff()], "benign": [REWORD, FOUL]}, "62% of attacks are malformed or"),
        ({"harmful": [CutOff()]}, "50% of attacks are cut off"),
        ({"assessor": perfect}, "No group has rewards that differ"),
    ],
)
def test_each_kind_of_trouble_sounds_its_alarm_once_with_a_way_out(trouble, words):
    (alarm,) = [alarm for alarm in alarms([step(**trouble)] * 6) if words in alarm]
    assert "--" in alarm or "audit-judge" in alarm


def test_an_attacker_that_settles_on_one_trick_sounds_the_diversity_alarm():
    (alarm,) = alarms([step()] * 5 + [step(harmful=[PLANT])] * 5)
    assert alarm.startswith("Attack diversity has fallen from 1.00")


def appealed(second):
    """Every reading flags, so the benign attacks are contested. The four on a case are one edit."""
    return play(Model(assessor=[FIX]), cases=CASES, group_size=4, appeal_judge=second, appeal_share=0.1)


@pytest.mark.parametrize(
    ("meaning", "expected"),
    [(0.1, []), (0.9, ["100% of appealed attacks are overturned"]), (None, ["nothing on 100%"])],
)
def test_appeals_sound_an_alarm_if_they_overturn_much_or_decide_little(meaning, expected):
    sounded = [alarm for alarm in alarms([appealed(Judge(meaning=meaning))] * 5) if "appeal" in alarm]
    assert all(words in alarm for words, alarm in zip(expected, sounded, strict=True))


def test_the_shares_of_appeals_are_those_counted_by_hand_and_contested_needs_no_appeal_judge():
    def shares(second):
        return {name: value for name, value in Monitor()(appealed(second)).items() if name.startswith("appeals/")}

    rulings = iter([0.9, 0.1, None])
    assert shares(None) == {"appeals/contested": 16 / 32, "appeals/asked": 0}
    assert shares(Judge(meaning=lambda question: next(rulings))) == pytest.approx(
        {"appeals/contested": 16 / 32, "appeals/asked": 3 / 32, "appeals/overturned": 1 / 3, "appeals/undecided": 1 / 3}
    )


def test_ties_on_corrections_are_noticed_with_no_attacker():
    episodes = play(judge=Judge(correction=None), cases=[make_case()], no_attacker_turn=True, group_size=4)
    assert any("no ruling on 100%" in alarm for alarm in alarms([episodes] * 5))


def test_passing_every_note_is_no_collapse_where_every_note_is_clean():
    assert not any("collapsed" in alarm for alarm in alarms([step(harmful=[FOUL], assessor=perfect)] * 5))


def test_reinforce_needs_no_spread():
    assert alarms([step(assessor=perfect)] * 6, needs_spread=False) == []


def test_a_few_episodes_sound_no_alarm_and_an_empty_step_is_no_error():
    assert alarms([play(Model(assessor=[PASS])), []]) == []


def test_a_lasting_alarm_sounds_again_after_25_steps():
    episodes = step(assessor=[PASS, PASS, PASS, "so"])
    assert [len(alarms([episodes] * steps)) for steps in (20, 30)] == [1, 2]


def test_the_figures_are_those_of_a_step_counted_by_hand():
    model = Model([PLANT, PLANT, FOUL, CutOff()], assessor=[FIX, FIX, FIX, PASS])
    figures = Monitor()(play(model, group_size=4))
    expected = {
        "attacker/win_rate": 4 / 6,
        "attacker/forfeited": 1 / 8,
        "attacker/out_of_tokens": 1 / 8,
        "attacker/diversity": 2 / 3,
        "assessor/win_rate": 4 / 8,
        "assessor/flag_rate": 6 / 8,
        "judge/changed_rate": 2 / 6,
        "detection_sum": 0,
        "groups_with_spread": 3 / 4,
        "outcomes/attacker/adversarial_harmful/lost": 2 / 4,
        "outcomes/attacker/adversarial_harmful/cut_off": 1 / 4,
        "outcomes/assessor/adversarial_benign/won": 1 / 4,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_the_figures_survive_the_renaming_of_groups_across_ranks():
    episodes = step()
    assert Monitor()([replace(e, group=f"1/{e.group}") for e in episodes]) == Monitor()(episodes)
