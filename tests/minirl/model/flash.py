"""FlashAttention's documented behaviour in plain PyTorch, behind each signature that `varlen_attn` has had."""

from itertools import pairwise

import torch


def flash(query, key, value, cu_q, cu_k, max_q, max_k, *, scale=None, window_size=(-1, -1), enable_gqa=False):
    """Query i sees keys i + keys - queries - left to i + keys - queries + right, where -1 is no bound."""
    assert cu_q.dtype == cu_k.dtype == torch.int32 and cu_q.is_contiguous() and cu_k.is_contiguous()
    assert query.dtype == key.dtype == value.dtype and all(x.stride(-1) == 1 for x in (query, key, value))
    assert (cu_q[0], cu_k[0], cu_q[-1], cu_k[-1]) == (0, 0, len(query), len(key))
    assert (max_q, max_k) == (cu_q.diff().max(), cu_k.diff().max()) and type(max_q) is type(max_k) is int
    assert enable_gqa or query.shape[1] == key.shape[1]
    assert type(window_size) is tuple  # it is causal only if this equals (-1, 0)
    key, value = (x.repeat_interleave(query.shape[1] // key.shape[1], 1) for x in (key, value))
    (left, right), results = window_size, []
    for (q0, q1), (k0, k1) in zip(pairwise(cu_q.tolist()), pairwise(cu_k.tolist()), strict=True):
        ahead = torch.arange(k1 - k0) - (torch.arange(q1 - q0)[:, None] + (k1 - k0) - (q1 - q0))
        hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
        scores = torch.einsum("qhd,khd->hqk", query[q0:q1].float(), key[k0:k1].float())
        weights = (scores * (scale or query.shape[2] ** -0.5)).masked_fill(hidden, -torch.inf).softmax(-1)
        results.append(torch.einsum("hqk,khd->qhd", weights, value[k0:k1].float()))
    return torch.cat(results).to(query.dtype)


def flash_without_gqa(query, key, value, cu_q, cu_k, max_q, max_k, *, scale=None, window_size=(-1, -1)):
    """As in torch 2.11."""
    return flash(query, key, value, cu_q, cu_k, max_q, max_k, scale=scale, window_size=window_size)
