"""Attention for one new token a row, over a prompt that rows share and a completion of the row's own.

Both live in one layer's pool, [2, KV heads, slots, D]. `table` is [4, rows], and says for each row: the new token's
position, the prompt's first slot, the prompt's length, and the first slot of the row's own tokens.
"""

from itertools import groupby

import torch
from torch import Tensor


def decode_attention(
    q: Tensor, k: Tensor, v: Tensor, pool: Tensor, table: Tensor, scale: float, window: int | None
) -> Tensor:
    """Store `k` and `v` in the pool, and attend. q [R, heads, D]; k, v [R, KV heads, D] -> [R, heads, D]"""
    rows, kv_heads, size = k.shape
    position, prompt_start, prompt_length, own_start = table
    newest = position - prompt_length
    pool[:, :, own_start + newest] = torch.stack((k, v)).transpose(1, 2)
    # In fp32, as SDPA's scores are: bf16 would round a score of 100 to the nearest half.
    q = (q.float() * scale).view(rows, kv_heads, -1, size).transpose(0, 1)  # [KV heads, R, group, D]
    oldest = position - (window - 1) if window else torch.zeros_like(position)

    steps = torch.arange(int(newest.max()) + 1, device=q.device)
    written = own_start[:, None] + torch.minimum(steps, newest[:, None])  # later slots hold junk
    own_k, own_v = pool[:, :, written].float()
    hidden = (steps > newest[:, None]) | (steps < (oldest - prompt_length)[:, None])
    own_scores = (q @ own_k.mT).masked_fill_(hidden[:, None], -torch.inf)

    # Neighbouring rows with one prompt read it in place, in one product.
    from_prompt, own_weights, first = [], [], 0
    for (start, length), run in groupby(zip(prompt_start.tolist(), prompt_length.tolist(), strict=True)):
        part = slice(first, first := first + len(list(run)))
        prompt_k, prompt_v = pool[:, :, start : start + length].float()
        scores = (q[:, part].flatten(1, 2) @ prompt_k.mT).unflatten(1, (-1, q.shape[2]))
        if window:
            scores.masked_fill_(torch.arange(length, device=q.device) < oldest[part, None, None], -torch.inf)
        weights = torch.cat((scores, own_scores[:, part]), -1).softmax(-1)
        from_prompt.append(weights[..., :length].flatten(1, 2) @ prompt_v)
        own_weights.append(weights[..., length:])
    out = torch.cat(from_prompt, 1).view(q.shape) + torch.cat(own_weights, 1) @ own_v
    return out.transpose(0, 1).reshape(rows, -1, size).to(k.dtype)
