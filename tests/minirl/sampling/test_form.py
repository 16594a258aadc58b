"""A reply that is held to a form is scored exactly as it was sampled."""

from collections import Counter
from dataclasses import dataclass

import pytest
import torch

from minirl import Budget, Config, Episode, InputError
from minirl.step import Learner
from tests.minirl.sampling.test_ending import recite, spell
from tests.tiny import load_tiny, oracle

PROMPT = "The patient has"


@dataclass(frozen=True)
class OneOf:
    """The reply starts with one of these."""

    starts: tuple

    def allows(self, text, ended):
        return text.startswith(self.starts) or (not ended and any(start.startswith(text) for start in self.starts))

    def ways_on(self, text):
        return [start.removeprefix(text) for start in self.starts if start.startswith(text)]


FORM = OneOf(("@1!", "@2!", "%$"))


def log_softmax(model, policy, completion, temperature=1.0):
    ids = torch.tensor([completion.prompt_ids + completion.token_ids[:-1]])
    logits = model(input_ids=ids).logits[0, len(completion.prompt_ids) - 1 :, : policy.vocabulary]
    return (logits / temperature).log_softmax(-1)


def own_draws(completion):
    sampled = {at: token for at, token in enumerate(completion.token_ids) if at not in completion.forced}
    return sampled | dict(completion.overruled)


@pytest.mark.parametrize("burst", [1, 16])
def test_each_log_prob_is_of_the_token_that_was_drawn_and_a_forced_one_has_none(tiny, burst):
    policy, model = load_tiny(tiny(), rank=0), oracle(tiny())
    policy.sampler.burst = burst
    (group,) = policy.sample([PROMPT], 6, max_new_tokens=9, temperature=0.8, form=FORM, seed=0)
    assert all(each.overruled and len(each.forced) > 1 for each in group)
    for each in group:
        table, draws = log_softmax(model, policy, each, 0.8), own_draws(each)
        expected = [table[at, draws[at]].item() if at in draws else 0 for at in range(len(each.token_ids))]
        assert each.text.startswith(FORM.starts) and each.logprobs == pytest.approx(expected, abs=1e-4)
        assert len(each.token_ids) == 9 or each.finish_reason == "stop"


def test_the_gradient_is_that_of_the_models_own_draws_alone(tiny):
    policy, model = load_tiny(tiny(), rank=0), oracle(tiny())
    (group,) = policy.sample([PROMPT], 2, max_new_tokens=7, form=FORM, seed=1)
    learner, gradients = Learner(policy, Config(algorithm="dr_grpo", kl_coef=0, max_grad_norm=1e9)), []
    learner.optimizer.step = lambda: gradients.append(policy.decoder.embedding.grad.clone())
    _, metrics = learner.reinforce([Episode(group[0], 1), Episode(group[1], -1)], learning_rate=0)

    totals = [sum(log_softmax(model, policy, c)[at, token] for at, token in own_draws(c).items()) for c in group]
    (-(totals[0] - totals[1]) / sum(len(own_draws(each)) for each in group)).backward()
    torch.testing.assert_close(gradients[0], model.get_input_embeddings().weight.grad, atol=1e-5, rtol=1e-3)
    assert metrics["logprob_gap"] < 1e-5


def test_the_model_chooses_among_the_ways_on_by_its_own_odds(tiny):
    policy, form = load_tiny(tiny(), rank=0), OneOf(("@", "%", "$"))
    (group,) = policy.sample([PROMPT], 600, max_new_tokens=1, form=form, seed=0)
    odds = log_softmax(oracle(tiny()), policy, group[0])[0, list(spell(policy, *form.starts))].softmax(0)
    counts = Counter(each.text for each in group)
    assert [counts[start] / 600 for start in form.starts] == pytest.approx(odds.tolist(), abs=0.06)
    ((greedy,),) = policy.sample([PROMPT], max_new_tokens=1, form=form, temperature=0)
    assert greedy.text == form.starts[odds.argmax()]


def test_a_frozen_reply_is_held_and_goes_on_under_the_reference(tiny):
    policy, options = load_tiny(tiny()), {"max_new_tokens": 6, "form": FORM, "seed": 0}
    frozen = policy.sample([PROMPT], 16, frozen=True, **options)
    assert frozen != policy.sample([PROMPT], 16, **options)
    policy.lora = policy.reference
    assert frozen == policy.sample([PROMPT], 16, **options)


def test_a_form_that_allows_everything_changes_nothing_and_each_prompt_may_have_its_own(tiny):
    policy, options = load_tiny(tiny(), rank=0), {"max_new_tokens": 5, "max_prompt_tokens": 9, "seed": 0}
    prompts = ["too long " * 9, PROMPT, "Yes"]
    with pytest.warns(UserWarning, match="skipped"):
        free = policy.sample(prompts, 2, **options)
        held = policy.sample(prompts, 2, form=[FORM, OneOf(("",)), OneOf(("@",))], **options)
    assert held[:2] == free[:2] and [each.text[0] for each in held[2]] == ["@", "@"]
    with pytest.raises(InputError, match="one for each prompt"):
        policy.sample(["Yes"], form=[FORM, FORM])


@pytest.mark.parametrize("written", ["a<go>bcdefg", "abc<go>defg"])
def test_a_budget_does_not_close_a_first_part_that_is_over(tiny, written):
    policy = load_tiny(tiny("gemma3_text"), rank=0)
    completion = recite(policy, spell(policy, *written), 3, budget=Budget(5, "</t>", unless=("<go>",)))
    assert (completion.text, list(completion.forced)) == (written, [])
