import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from minirl.kernels.logprob import fused_logprobs, head_logits

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TRL = json.loads(Path(__file__).with_name("trl_logprobs.json").read_text())
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
both_paths = pytest.mark.parametrize("triton", [False, pytest.param(True, marks=needs_triton)])


@both_paths
@pytest.mark.parametrize("case", TRL["cases"], ids=lambda case: case["id"])
def test_logprob_entropy_and_gradient_match_trl(case, triton):
    with torch.device(DEVICE):
        logits = torch.tensor(TRL["logits"]).flatten(0, 1).requires_grad_()
        head, targets = torch.eye(logits.shape[1]), torch.tensor(TRL["token"]).flatten()
        expected = [torch.tensor(case[name]).flatten(0, 1) for name in ("logp", "entropy", "grad_of_sum")]
    logprobs, entropy = fused_logprobs(logits, head, targets, case["temperature"], triton=triton)
    logprobs.sum().backward()
    assert_close([logprobs, entropy, logits.grad], expected, atol=1e-5, rtol=1e-5)


@both_paths
@pytest.mark.parametrize("head_is", ["frozen", "trained", "tied", "the only one trained"])
@pytest.mark.parametrize(("temperature", "chunk_rows"), [(1.0, None), (0.6, 1), (1.3, 3)])
def test_the_fused_path_equals_the_plain_one(head_is, temperature, chunk_rows, triton):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        head = torch.randn(41, 8, requires_grad=head_is != "frozen")
        own = torch.randn(7, 8, requires_grad=head_is != "the only one trained")
        tokens, targets, upstream = torch.randint(37, (7,)), torch.randint(37, (7,)), torch.randn(7)

    def fused(hidden):
        return fused_logprobs(hidden, head, targets, temperature, vocabulary=37, chunk_rows=chunk_rows, triton=triton)

    def plain(hidden):
        softmax = torch.distributions.Categorical(logits=hidden @ head[:37].T / temperature)
        return softmax.log_prob(targets), softmax.entropy()

    def results(path):
        logprobs, entropy = path(own + head[tokens] if head_is == "tied" else own)
        return logprobs, entropy, torch.autograd.grad(logprobs @ upstream, [x for x in (own, head) if x.requires_grad])

    assert_close(results(fused), results(plain), atol=2e-5, rtol=1e-5)


def test_logits_of_bf16_inputs_are_not_rounded_to_bf16():
    hidden, head = torch.tensor([[[16.0, 0.0625]], [[1.0, 1.0]]], dtype=torch.bfloat16, device=DEVICE)
    assert head_logits(hidden, head).item() == 16.0625


class PeakBytes(TorchDispatchMode):
    """The most that the results of all operations held at one time."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        storages = [x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        self.alive = {storage: size for storage, size in self.alive.items() if not storage.expired()}
        self.alive |= {StorageWeakRef(storage): storage.nbytes() for storage in storages}
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def test_memory_does_not_grow_with_tokens_times_vocabulary():
    def peak(tokens):
        with torch.device("meta"), PeakBytes() as memory:
            hidden, head = torch.empty(tokens, 16, requires_grad=True), torch.empty(151936, 16)
            fused_logprobs(hidden, head, torch.empty(tokens, dtype=torch.int64))[0].sum().backward()
        return memory.peak

    assert peak(2048) < 2048 * 151936 * 4 / 10
    assert peak(2048) < 1.01 * peak(256)
