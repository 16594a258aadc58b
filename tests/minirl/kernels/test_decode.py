import pytest
import torch
from torch.testing import assert_close

from minirl.kernels.decode import decode_attention
from tests.minirl.kernels.twins import HEADS, decode_inputs


def plain_attention(q, k, v, pool, table, scale, window):
    """One row at a time, in fp64, from a pool that does not hold the new token yet."""
    results = []
    for row, (position, prompt_start, prompt_length, own_start) in enumerate(table.T.tolist()):
        slots = [prompt_start + i if i < prompt_length else own_start + i - prompt_length for i in range(position)]
        seen = torch.cat((pool[:, :, slots], torch.stack((k[row], v[row]))[:, :, None]), 2)[:, :, -(window or 0) :]
        keys, values = seen.double().repeat_interleave(q.shape[1] // k.shape[1], 1)
        weights = (torch.einsum("hd,hsd->hs", q[row].double(), keys) * scale).softmax(-1)
        results.append(torch.einsum("hs,hsd->hd", weights, values))
    return torch.stack(results)


@pytest.mark.parametrize(("heads", "kv_heads", "size", "window"), HEADS)
def test_decode_attention_is_attention_over_the_prompt_and_the_rows_own_tokens(heads, kv_heads, size, window):
    inputs = decode_inputs(heads, kv_heads, size)
    expected = plain_attention(*inputs, 0.3, window)
    assert_close(decode_attention(*inputs, 0.3, window), expected.float(), atol=2e-5, rtol=0)


def test_large_scores_are_not_rounded_to_bf16():
    q, k, v, pool, table = decode_inputs(4, 2, 64, dtype=torch.bfloat16)
    k += 30  # as Qwen2's key biases do: it moves all of a query's scores alike, by hundreds
    pool[0] += 30
    expected = plain_attention(q, k, v, pool, table, 0.3, None)
    assert_close(decode_attention(q, k, v, pool, table, 0.3, None), expected.bfloat16())
