import sys
from types import SimpleNamespace

import pytest
import torch

from minirl import Backend, InputError


def pretend(monkeypatch, capability, triton_error=None):
    def target():
        if triton_error:
            raise triton_error

    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=target))
    monkeypatch.setitem(sys.modules, "triton.runtime", SimpleNamespace(driver=driver))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)


@pytest.mark.parametrize("capability", [(8, 6), (8, 9), (9, 0), (12, 0)])
def test_a_recent_card_gets_every_fast_path_unless_told_otherwise(monkeypatch, capability):
    pretend(monkeypatch, capability)
    assert Backend.choose() == Backend("cuda", torch.bfloat16, triton=True, compiled=True, graphs=True, varlen=True)
    assert Backend.choose(portable=True) == Backend("cuda", torch.bfloat16)
    assert Backend.choose("cpu") == Backend("cpu", torch.float32)


def test_a_card_without_bf16_gets_fp32(monkeypatch):
    pretend(monkeypatch, (7, 5))
    assert Backend.choose() == Backend("cuda", torch.float32)


def test_where_triton_cannot_build_the_run_goes_on_without_it_and_says_so(monkeypatch):
    pretend(monkeypatch, (8, 9), RuntimeError("Failed to find C compiler."))
    with pytest.warns(UserWarning, match="Failed to find C compiler.*python3-dev"):
        assert Backend.choose() == Backend("cuda", torch.bfloat16, varlen=True)


@pytest.mark.parametrize(("device", "cause"), [("cuda", "sees no CUDA GPU"), ("gpu", "auto, cpu or cuda")])
def test_a_device_that_is_not_there_is_refused(monkeypatch, device, cause):
    pretend(monkeypatch, None)
    assert Backend.choose() == Backend("cpu", torch.float32)
    with pytest.raises(InputError, match=cause):
        Backend.choose(device)
