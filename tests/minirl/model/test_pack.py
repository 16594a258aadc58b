from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from minirl.model.pack import KEYS_PER_TOKEN, pack_sequences
from tests.tiny import load_tiny, logprobs_and_gradient, oracle, packed_logprobs, ragged_pairs, random_ids

sequence_lists = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12).map(tuple), max_size=20)
limits = st.integers(1, 40)


@given(sequence_lists, limits)
def test_every_sequence_is_in_one_pack_and_can_be_read_back(sequences, limit):
    packs = list(pack_sequences(sequences, limit))
    assert sorted(member for pack in packs for member in pack.members) == list(range(len(sequences)))
    for pack in packs:
        for member, rows in zip(pack.members, pack.rows, strict=True):
            assert tuple(pack.tokens[rows]) == sequences[member]
            assert list(pack.positions[rows]) == list(range(len(rows)))


@given(sequence_lists, limits)
def test_a_pack_holds_each_distinct_prefix_once(sequences, limit):
    for pack in pack_sequences(sequences, limit):
        prefixes = {sequences[m][: end + 1] for m in pack.members for end in range(len(sequences[m]))}
        assert len(pack.tokens) == len(prefixes)
        new_rows = [row for rows, new in zip(pack.rows, pack.added, strict=True) for row in rows[len(rows) - new :]]
        assert new_rows == list(range(len(pack.tokens)))


@given(sequence_lists, limits)
def test_only_a_lone_sequence_passes_the_limits_on_tokens_and_keys(sequences, limit):
    for pack in pack_sequences(sequences, limit):
        within = len(pack.tokens) <= limit and sum(map(len, pack.rows)) <= KEYS_PER_TOKEN * limit
        assert within or len(pack.members) == 1


@pytest.mark.parametrize("family", ["qwen2", "gemma3_text"])
def test_logprobs_and_gradients_are_the_same_alone_packed_and_with_a_shared_prompt(tiny, family):
    policy, pairs = load_tiny(tiny(family)), ragged_pairs()
    alone = logprobs_and_gradient(policy, pairs, max_tokens=1)
    for max_tokens in (25, 4096):
        assert_close(logprobs_and_gradient(policy, pairs, max_tokens=max_tokens), alone, atol=1e-4, rtol=1e-4)


def test_checkpointing_changes_nothing_though_another_pack_runs_before_the_backward_pass(tiny):
    policy, results = load_tiny(tiny("gemma3_text")), []
    for blocks in (0, 1, 2):
        policy.plan = replace(policy.plan, checkpointed_blocks=blocks)
        results.append(logprobs_and_gradient(policy, ragged_pairs(), max_tokens=25))
    assert_close(results[1:], results[:1] * 2, atol=0, rtol=0)


def test_a_member_with_no_targets_adds_no_logprobs(tiny):
    policy, pair = load_tiny(tiny()), ragged_pairs()[0]
    empty, full = packed_logprobs(policy, [((6, 7), ()), pair])
    assert len(empty) == 0
    assert_close(full, packed_logprobs(policy, [pair])[0])


@pytest.mark.parametrize("family", ["llama", "gemma3"])
@pytest.mark.parametrize("pack_tokens", [20, 4096])
def test_next_token_probabilities_match_transformers(tiny, family, pack_tokens):
    policy, model, tokens = load_tiny(tiny(family), rank=0), oracle(tiny(family)), [9, 200, 7]
    policy.plan = replace(policy.plan, pack_tokens=pack_tokens)
    prompts = [prompt + reply for prompt, reply in ragged_pairs()] + [prompt for prompt, _ in ragged_pairs()]
    logits = torch.stack([model(input_ids=torch.tensor([ids])).logits[0, -1, : policy.vocabulary] for ids in prompts])
    assert_close(policy.next_token_probabilities(prompts, tokens), logits.softmax(-1)[:, tokens], atol=0, rtol=1e-4)


def test_text_that_questions_share_is_computed_once(tiny):
    policy, computed = load_tiny(tiny(), rank=0), []
    policy.decoder.register_forward_hook(lambda module, inputs, output: computed.append(len(output)))
    rules, notes = random_ids(30), [(10, *random_ids(49, 1)), (11, *random_ids(39, 2))]
    policy.next_token_probabilities([rules + note + (q,) * 5 for q in (20, 21, 22) for note in notes], [7])
    assert computed == [30 + 50 + 40 + 6 * 5]
