"""Decode attention: one program for each row and KV head. Lengths come from the device, so a graph can replay it."""

import triton
import triton.language as tl
from torch import Tensor

TILE_BYTES = 16 * 1024  # of keys, and as much of values. Two stages of both fit the 99 KiB of an RTX 6000


@triton.jit(do_not_specialize=["table_stride", "slots"], do_not_specialize_on_alignment=["table"])  # these vary by call
def _decode_attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    q_stride: int,
    k_stride: int,
    v_stride: int,
    table_stride: int,
    slots: int,
    scale: float,
    WINDOW: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK_GROUP: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    head = tl.program_id(1).to(tl.int64)
    position = tl.load(table + row).to(tl.int32)
    prompt_start = tl.load(table + table_stride + row)
    prompt_length = tl.load(table + 2 * table_stride + row)
    own_offset = tl.load(table + 3 * table_stride + row) - prompt_length
    keys = pool + head * slots * SIZE
    values = pool + (KV_HEADS + head) * slots * SIZE

    members, dims = tl.arange(0, BLOCK_GROUP), tl.arange(0, BLOCK_SIZE)
    in_head = dims < SIZE
    in_group = (members < GROUP)[:, None] & in_head[None, :]
    query_at = (head * GROUP + members)[:, None] * SIZE + dims[None, :]
    query = tl.load(q + row * q_stride + query_at, mask=in_group, other=0.0)

    # The new token starts the running softmax from registers, so nothing reads back what is stored here.
    new_key = tl.load(k + row * k_stride + head * SIZE + dims, mask=in_head, other=0.0)
    new_value = tl.load(v + row * v_stride + head * SIZE + dims, mask=in_head, other=0.0)
    tl.store(keys + (own_offset + position) * SIZE + dims, new_key, mask=in_head)
    tl.store(values + (own_offset + position) * SIZE + dims, new_value, mask=in_head)
    top = tl.sum(query.to(tl.float32) * new_key.to(tl.float32)[None, :], 1) * scale
    total = tl.full([BLOCK_GROUP], 1.0, tl.float32)
    mixed = tl.zeros([BLOCK_GROUP, BLOCK_SIZE], tl.float32) + new_value.to(tl.float32)[None, :]

    oldest = 0
    if WINDOW:
        oldest = tl.maximum(position - WINDOW + 1, 0)
    for start in range(oldest, position, BLOCK_KEYS):
        seen = start + tl.arange(0, BLOCK_KEYS)
        at = (seen + tl.where(seen < prompt_length, prompt_start, own_offset))[:, None] * SIZE + dims[None, :]
        present = (seen < position)[:, None] & in_head[None, :]
        key = tl.load(keys + at, mask=present, other=0.0)
        value = tl.load(values + at, mask=present, other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where((seen < position)[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        shrink = tl.exp(top - new_top)
        weights = tl.exp(scores - new_top[:, None])
        total = total * shrink + tl.sum(weights, 1)
        mixed = mixed * shrink[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        top = new_top
    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + row * (KV_HEADS * GROUP * SIZE) + query_at, result, mask=in_group)


def decode_attention(
    q: Tensor, k: Tensor, v: Tensor, pool: Tensor, table: Tensor, scale: float, window: int | None
) -> Tensor:
    """The twin of `decode.decode_attention`."""
    rows, kv_heads, size = k.shape
    q, k, v = (x if x[0].is_contiguous() else x.contiguous() for x in (q, k, v))
    out = q.new_empty(q.shape)
    group, block_size = q.shape[1] // kv_heads, max(16, triton.next_power_of_2(size))
    _decode_attention[(rows, kv_heads)](
        *(q, k, v, pool, table, out, q.stride(0), k.stride(0), v.stride(0), table.stride(0), pool.shape[2], scale),
        WINDOW=window or 0,
        KV_HEADS=kv_heads,
        GROUP=group,
        SIZE=size,
        BLOCK_GROUP=max(16, triton.next_power_of_2(group)),  # tl.dot needs 16 rows
        BLOCK_SIZE=block_size,
        BLOCK_KEYS=min(64, max(16, TILE_BYTES // (block_size * q.element_size()))),
        num_warps=4,
        num_stages=2,
    )
    return out
