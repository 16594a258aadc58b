"""Full fine-tuning: fp32 masters of every weight, which the optimizer moves and the decoder follows."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from minirl.model.decoder import Decoder
from minirl.model.files import ModelFiles
from minirl.model.saving import save_model
from minirl.model.weights import load_weights


class Masters:
    """To a learner it is what a `Lora` is. An fp32 decoder is its own masters."""

    rank, alpha = 0, None

    def __init__(self, decoder: Decoder, files: ModelFiles) -> None:
        self.files, self.exact = files, decoder.requires_grad_()
        self.copies: list[tuple[Tensor, Tensor]] = []  # each of the decoder's weights, and its master
        if decoder.backend.dtype != torch.float32:
            self.exact = Decoder(decoder.shape, replace(decoder.backend, dtype=torch.float32)).requires_grad_()
            load_weights(self.exact, files.weight_files())  # the files may hold more digits than the decoder does
            self.copies = list(zip(decoder.parameters(), self.exact.parameters(), strict=True))
        for weight, master in self.copies:
            weight.register_post_accumulate_grad_hook(partial(_hand_over, master))
        self.tensors: dict[str, Tensor] = dict(self.exact.named_parameters())

    @torch.no_grad()
    def refresh(self) -> None:
        """After the masters have changed. In place, since graphs hold the weights' addresses."""
        for weight, master in self.copies:
            weight.copy_(master)

    def save(self, folder: Path, base_model: str) -> None:
        """A whole model, so it names no base."""
        save_model(folder, self.files, self.exact, torch.float32)

    def read(self, folder: Path) -> None:
        load_weights(self.exact, replace(self.files, name=str(folder), folder=folder).weight_files())


def _hand_over(master: Tensor, weight: Tensor) -> None:
    """As soon as a pack's gradient is whole, so that packs add up in fp32 and no set of bf16 gradients is held."""
    assert weight.grad is not None
    master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
    weight.grad = None
