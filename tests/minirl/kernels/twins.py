"""Each Triton kernel against its PyTorch twin. The interpreter runs these in CI, and tests/gpu runs them on a card."""

import pytest
import torch
from torch.testing import assert_close

from minirl.kernels import decode, draw, logprob

pytest.importorskip("triton")
from minirl.kernels import decode_triton, draw_triton, logprob_triton

BLOCK = logprob_triton.BLOCK
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def decode_inputs(heads, kv_heads, size, device="cpu", dtype=torch.float32):
    """q, k, v, pool and table. Rows share prompts, and every slot that nothing has written is NaN."""
    generator = torch.Generator().manual_seed(0)
    # Each row: its prompt's first slot and length, its own first slot, and how many tokens it has stored.
    rows = [(3, 70, 100, 0), (3, 70, 120, 9), (80, 0, 140, 0), (85, 5, 150, 66), (3, 70, 230, 1)]
    pool = torch.full((2, kv_heads, 241, size), torch.nan)
    for prompt_start, prompt_length, own_start, own in rows:
        for start, length in ((prompt_start, prompt_length), (own_start, own)):
            pool[:, :, start : start + length] = torch.randn(2, kv_heads, length, size, generator=generator)
    table = torch.tensor([(length + own, start, length, own_start) for start, length, own_start, own in rows])
    qkv = torch.randn(len(rows), heads + 2 * kv_heads, size, generator=generator).to(device, dtype)
    return *qkv.split((heads, kv_heads, kv_heads), 1), pool.to(device, dtype), table.T.contiguous().to(device)


def check_decode_attention(heads, kv_heads, size, window, device, dtype):
    q, k, v, pool, table = decode_inputs(heads, kv_heads, size, device, dtype)
    twin_pool = pool.clone()
    expected = decode.decode_attention(q, k, v, twin_pool, table, 0.3, window)
    result = decode_triton.decode_attention(q, k, v, pool, table, 0.3, window)
    assert_close(result, expected, atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype])
    assert_close(pool, twin_pool, atol=0, rtol=0, equal_nan=True)


def hard_logits(vocabulary, width, device):
    """Plain rows, huge ones, a spike at the end, and -inf from the start or up to the end. Spare rows are huge."""
    logits = 3 * torch.randn(6, width, generator=torch.Generator().manual_seed(0))
    logits[1] += 200
    logits[2, vocabulary - 1] = 60
    logits[3, : vocabulary - 1 - vocabulary // 10] = -torch.inf
    logits[4, 1 + vocabulary // 10 :] = -torch.inf
    logits[:, vocabulary:] = 1e4
    return logits.to(device)


def check_softmax_rows(vocabulary, width, temperature, device, dtype):
    logits = hard_logits(vocabulary, width, device)
    targets = torch.tensor([0, vocabulary // 2, 0, vocabulary - 1, 0, vocabulary - 1], device=device)
    for slope_dtype in (None, dtype):
        expected = logprob.softmax_rows(logits.clone(), targets, vocabulary, temperature, slope_dtype)
        result = logprob_triton.softmax_rows(logits.clone(), targets, vocabulary, temperature, slope_dtype)
        assert_close(result[:2], expected[:2], atol=1e-4, rtol=1e-5)
        assert_close(result[2], expected[2], atol=TOLERANCES[dtype], rtol=0)


def check_draw(vocabulary, width, temperature, device, dtype):
    logits = hard_logits(vocabulary, width, device).repeat(4, 1)
    uniforms = torch.rand(len(logits), generator=torch.Generator().manual_seed(0)).to(device)
    uniforms[:6], uniforms[6:12] = 0, 1 - 2**-24
    log_p = (logits[:, :vocabulary].double() / temperature).log_softmax(-1)
    for twin in (draw, draw_triton):  # rounding can move a draw to a neighbour, so both are held to the definition
        tokens, logprobs = twin.draw(logits, uniforms, vocabulary, temperature)
        exact, up_to = (x.gather(1, tokens[:, None])[:, 0] for x in (log_p, log_p.exp().cumsum(-1)))
        assert exact.isfinite().all()
        assert ((up_to - exact.exp() - 2e-5 <= uniforms) & (uniforms <= up_to + 2e-5)).all()
        assert_close(logprobs, exact.float(), atol=1e-4, rtol=1e-5)


ROWS = [(1, 1, 1.0), (37, 50, 0.6), (BLOCK, BLOCK, 1.0), (2 * BLOCK + 77, 3 * BLOCK + 5, 1.3)]
HEADS = [(4, 2, 16, None), (9, 3, 24, 7), (2, 2, 8, 1), (20, 1, 128, 72), (2, 1, 256, None)]

# For each kernel: its check, and the cases.
CHECKS = {
    "_decode_attention": (check_decode_attention, HEADS),
    "_softmax_rows": (check_softmax_rows, ROWS),
    "_draw": (check_draw, ROWS),
}
CASES = [pytest.param(check, case, id=f"{name}{case}") for name, (check, cases) in CHECKS.items() for case in cases]
