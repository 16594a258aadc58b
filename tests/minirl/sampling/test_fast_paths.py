import gc
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from minirl import Backend
from minirl.sampling import sampler, stepper
from tests.minirl.sampling import parity
from tests.minirl.sampling.graphs import emulate_graphs, record
from tests.minirl.sampling.same import assert_same_samples
from tests.tiny import load_tiny

GRAPHS = Backend(triton=True, graphs=True)
needs_interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu runs the kernels on the card")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on the interpreter's infinities


@pytest.mark.parametrize("family", ["qwen2", "gemma3_text"])
def test_warm_graphs_sample_as_eager_steps_do(tiny, monkeypatch, family):
    emulate_graphs(monkeypatch)
    parity.check_graphs_sample_as_eager_steps_do(tiny(family), GRAPHS)


def test_graphs_follow_a_pool_that_grows_is_released_or_is_too_small(tiny, monkeypatch):
    emulate_graphs(monkeypatch)
    graphs, eager = load_tiny(tiny(), GRAPHS), load_tiny(tiny())

    def compare(n):
        assert_same_samples(*(x.sample(parity.PROMPTS, n, max_new_tokens=20, stop="e") for x in (graphs, eager)))

    compare(1)
    compare(5)
    graphs.sampler.release()
    compare(1)
    graphs.plan = replace(graphs.plan, kv_tokens=130)
    compare(2)
    graphs.lora = eager.lora = None
    compare(1)


def test_a_graph_recorded_in_mid_call_spoils_no_running_row(tiny, monkeypatch):
    emulate_graphs(monkeypatch)
    graphs, eager = load_tiny(tiny(), GRAPHS), load_tiny(tiny())
    graphs.sampler.burst = 2
    choose = graphs.sampler._stepper
    monkeypatch.setattr(graphs.sampler, "_stepper", lambda *args: graphs.sampler._steppers.clear() or choose(*args))
    assert_same_samples(*(x.sample(parity.PROMPTS, 2, max_new_tokens=6) for x in (graphs, eager)))
    assert graphs.sampler.captures == 3


@pytest.mark.parametrize("asks", [torch.Tensor.item, torch.Tensor.nonzero, lambda x: x.tolist(), lambda x: x[x > 0]])
def test_the_emulation_refuses_a_host_sync_as_a_card_does(asks):
    x = torch.ones(1)
    with pytest.raises(RuntimeError, match="talks to the host"):
        record(lambda: asks(x), None)


def test_the_emulation_freezes_python_values_as_a_card_does():
    x, state = torch.ones(1), SimpleNamespace(factor=2)
    replay = record(lambda: x.copy_(x * state.factor), None)
    state.factor = 100
    x.fill_(3)
    replay()
    assert x.item() == 6


@needs_interpreter
def test_the_triton_kernels_sample_as_pytorch_does_inside_a_graph(tiny, monkeypatch):
    emulate_graphs(monkeypatch, interpreted=True)
    monkeypatch.setattr(sampler, "GRAPH_ROWS", (3,))  # each row is slow in the interpreter
    fast, plain = load_tiny(tiny("gemma3_text"), GRAPHS), load_tiny(tiny("gemma3_text"))
    assert_same_samples(*(x.sample(parity.PROMPTS[:1], 2, max_new_tokens=4, temperature=0.7) for x in (fast, plain)))


@needs_interpreter
@pytest.mark.parametrize("options", [{}, {"top_k": 9, "top_p": 0.8}])
def test_the_triton_kernels_sample_as_pytorch_does(tiny, options):
    pytest.importorskip("triton")
    fast, plain = load_tiny(tiny(), Backend(triton=True)), load_tiny(tiny())
    assert_same_samples(*(x.sample(parity.PROMPTS[1:], max_new_tokens=3, **options) for x in (fast, plain)))


@needs_interpreter
def test_the_triton_logprob_gives_the_portable_gradients(tiny):
    pytest.importorskip("triton")
    parity.check_gradients_match_the_portable_path(tiny(), Backend(triton=True), 1e-5)


def test_bf16_gradients_are_near_those_of_fp32(tiny):
    parity.check_gradients_match_the_portable_path(tiny("gemma3_text"), Backend(dtype=torch.bfloat16), 0.1)


def test_in_fp32_neither_we_nor_transformers_have_a_gap_between_sampling_and_scoring(tiny):
    assert parity.logprob_gaps(tiny(), Backend(), samples=4, tokens=8) == pytest.approx((0, 0), abs=1e-5)


def test_nothing_is_collected_while_recording_and_each_pool_has_its_own_stream(monkeypatch):
    seen = []

    @contextmanager
    def graph(graph, pool, stream, capture_error_mode):
        seen.append((pool, stream))
        yield

    stand_ins = {"graph": graph, "CUDAGraph": lambda: SimpleNamespace(replay=None)}
    for name, stand_in in (stand_ins | {"graph_pool_handle": object, "Stream": object}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    collecting, first, second = [], stepper.graph_memory(), stepper.graph_memory()
    for memory in (first, first, second):
        stepper.record(lambda: collecting.append(gc.isenabled()), memory)
    assert collecting == [False] * 3 and gc.isenabled()
    assert seen[0] == seen[1] and not set(seen[0]) & set(seen[2])
