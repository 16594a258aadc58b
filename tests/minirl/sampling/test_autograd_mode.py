"""Nothing that a policy keeps may depend on the autograd mode that its caller was in."""

from contextlib import nullcontext

import pytest
import torch

import minirl
from minirl import Backend
from tests.minirl.sampling.graphs import emulate_graphs
from tests.tiny import packed_logprobs, ragged_pairs


@pytest.mark.parametrize(("rank", "backend"), [(4, Backend()), (0, Backend()), (4, Backend(triton=True, graphs=True))])
def test_a_model_loaded_and_used_without_gradients_samples_and_trains_as_any_other(tiny, monkeypatch, rank, backend):
    def later_results(mode):
        with mode():
            policy = minirl.load(tiny(), rank, backend=backend)
            policy.sample(["The patient"], 2, max_new_tokens=3)
            policy.next_token_probabilities([(5, 6)], [7])
            trained = policy.trainable()
            policy.reset_reference()
        assert not any(map(torch.is_inference, policy.reference.tensors.values() if rank else ()))
        policy.reset_reference()
        torch.cat(packed_logprobs(policy, ragged_pairs())).sum().backward()
        gradients = [tensor.grad.tolist() for tensor in trained.tensors.values()]
        return policy.sample(["The patient"], 2, max_new_tokens=3), gradients

    emulate_graphs(monkeypatch)
    assert later_results(torch.inference_mode) == later_results(torch.no_grad) == later_results(nullcontext)
