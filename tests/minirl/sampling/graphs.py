"""CUDA graphs without a GPU: record the operations of one step, and replay exactly those on the same tensors.

As on a card, a Python value is frozen when it is recorded, a tensor that is replaced and not written in place goes
stale, and talking to the host while recording is an error.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from minirl.kernels import decode, draw, logprob
from minirl.sampling import stepper

HOST_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def talks_to_the_host(operation, args):
    if operation is torch.ops.aten.index.Tensor:  # only a mask's result has a size that depends on the data
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return operation is torch.ops.aten.lift_fresh.default or HOST_TAGS & set(operation.tags)


class Graph(TorchDispatchMode):
    recording = None

    def __init__(self):
        super().__init__()
        self.nodes = []

    @classmethod
    def ignore_compile_internals(cls):
        return True  # so that compiled blocks run as compiled, and their operations are recorded

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if Graph.recording and talks_to_the_host(operation, args):
            raise RuntimeError(f"{operation} talks to the host while a graph is recorded")
        return launch(operation, *args, **kwargs or {})

    def replay(self):
        for operation, args, kwargs, recorded in self.nodes:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def launch(operation, *args, **kwargs):
    """One node of the graph, whatever it does inside."""
    graph, Graph.recording = Graph.recording, None
    try:
        result = operation(*args, **kwargs)
    finally:
        Graph.recording = graph
    if graph:
        graph.nodes.append((operation, args, kwargs, result))
    return result


def record(step, memory):
    graph = Graph.recording = Graph()
    try:
        with graph, pytest.MonkeyPatch.context() as patch:
            for name in ("tolist", "numpy", "cpu"):  # on a CPU these reach no operation
                patch.setattr(torch.Tensor, name, refused_while_recording(getattr(torch.Tensor, name)))
            step()
    finally:
        Graph.recording = None
    return graph.replay


def refused_while_recording(method):
    def checked(*args, **kwargs):
        if Graph.recording:
            raise RuntimeError(f"{method.__name__} talks to the host while a graph is recorded")
        return method(*args, **kwargs)

    return checked


def emulate_graphs(monkeypatch, interpreted=False):
    """Unless `interpreted`, each Triton kernel's twin stands in for it: the interpreter is a hundred times slower."""
    if torch.cuda.is_available() and interpreted:
        pytest.skip("the interpreter is off where there is a card; tests/gpu runs the real graphs")
    pytest.importorskip("triton")
    from triton.runtime.interpreter import InterpretedFunction

    from minirl.kernels import decode_triton, draw_triton, logprob_triton

    def as_node(function):
        return lambda *args, **kwargs: launch(function, *args, **kwargs)

    monkeypatch.setattr(stepper, "record", record)
    monkeypatch.setattr(stepper, "graph_memory", object)
    if interpreted:
        monkeypatch.setattr(InterpretedFunction, "run", as_node(InterpretedFunction.run))
    else:
        monkeypatch.setattr(decode_triton, "decode_attention", as_node(decode.decode_attention))
        monkeypatch.setattr(draw_triton, "draw", as_node(draw.draw))
        monkeypatch.setattr(logprob_triton, "softmax_rows", logprob.softmax_rows)
