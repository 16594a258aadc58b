import pytest
import torch

from minirl.kernels.product import product


@pytest.mark.parametrize("rows", [1, 7, 32, 33])
@pytest.mark.parametrize("outputs", [32, 96, 100])
def test_a_product_in_blocks_equals_the_plain_one(rows, outputs):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(size, generator=generator) for size in ((rows, 24), (outputs, 24), (outputs,)))
    torch.testing.assert_close(product(x, weight), x @ weight.T)
    torch.testing.assert_close(product(x, weight, bias), x @ weight.T + bias)
