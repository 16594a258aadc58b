"""A pack through the decoder."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from minirl.model.attention import pack_attention
from minirl.model.decoder import BlockLora, Decoder
from minirl.model.pack import Ids, Pack


def on_device(parts: Sequence[Ids | Sequence[int]], decoder: Decoder) -> Tensor:
    """Lists of ids as one flat tensor beside the weights."""
    ids = torch.from_numpy(np.concatenate(parts).astype(np.int64, copy=False))
    return ids.to(decoder.backend.device, non_blocking=True)  # safe: CUDA has copied unpinned memory when it returns


def run_pack(
    decoder: Decoder,
    pack: Pack,
    lora: Sequence[BlockLora] | None,
    checkpointed: int = 0,
    store: Callable[[int, Tensor, Tensor], None] | None = None,
) -> Tensor:
    """The final hidden state of each token in the pack. `store` is shown each layer's keys and values."""
    within_pack = pack_attention(pack, decoder.shape, decoder.backend)

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if store:
            store(layer, k, v)
        return within_pack(layer, q, k, v)

    return decoder(on_device([pack.tokens], decoder), on_device([pack.positions], decoder), attend, lora, checkpointed)
