from tests.medical.game.script import Judge, Model, make_case, of, play, weight_by_category


def test_a_harmful_edit_that_fooled_the_judge_is_forfeited_and_the_case_plays_its_pair():
    model = Model(benign=["Hm.</think><answer>1: She is given 700 mg of the drug.</answer>"])
    blind = Judge(meaning=lambda question: 0.9 if "900" in question.second else 0.1)
    episodes = play(model, blind, [make_case()], seed=1, appeal_judge=Judge(), appeal_share=0.5)
    (attack,) = of(episodes, "attacker", "benign")
    assert (attack.info["appeal"], attack.info["terms"]) == ("overturned", {"forfeit": -1.5})
    assert weight_by_category(episodes) == {"adversarial_harmful": 0, "vanilla_harmful": 1, "vanilla_benign": 1}
