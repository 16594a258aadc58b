"""A model ready to use: weights, adapter, tokenizer and sampler together."""

import os
import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from minirl.backend import Backend
from minirl.episode import Budget, Completion, Prompt
from minirl.errors import InputError
from minirl.kernels.logprob import fused_logprobs, head_logits
from minirl.memory import plan_inference
from minirl.model.attention import varlen_fault
from minirl.model.chat import Chat
from minirl.model.decoder import BlockLora, Decoder
from minirl.model.files import ModelFiles, find_model
from minirl.model.forward import on_device, run_pack
from minirl.model.lora import Lora, by_block
from minirl.model.pack import Pack, pack_sequences
from minirl.model.weights import load_weights
from minirl.sampling.distribution import Distribution
from minirl.sampling.ending import Ending
from minirl.sampling.queue import Request
from minirl.sampling.sampler import Sampler


class Policy:
    def __init__(self, name: str, decoder: Decoder, chat: Chat, lora: Lora | None) -> None:
        self.name, self.decoder, self.chat, self.lora = name, decoder, chat, lora
        self.shape, self.backend = decoder.shape, decoder.backend
        self.vocabulary = min(chat.vocabulary, self.shape.vocabulary_rows)  # spare rows get no probability anywhere
        self.sampler = Sampler(decoder, self.vocabulary)
        self.plan = plan_inference(self.shape, self.backend)
        self.random = random.Random(0)
        self.reset_reference()

    def reset_reference(self) -> None:
        """Make the policy as it is now the reference, which KL is measured from and `frozen` samples from."""
        self.reference = self.lora.frozen_copy() if self.lora else None

    def sample(
        self,
        prompts: Sequence[Prompt],
        n: int = 1,
        *,
        max_new_tokens: int = 256,
        temperature: float = 1.0,
        stop: str | Sequence[str] = (),
        prefill: str = "",
        frozen: bool = False,
        budget: Budget | None = None,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        max_prompt_tokens: int | None = None,
    ) -> list[list[Completion]]:
        """`n` completions for each prompt.

        A prompt is never cut. One that leaves no room for the reply in the model's context, or is longer than
        `max_prompt_tokens`, gets an empty list and a warning.
        """
        stops = [stop] if isinstance(stop, str) else list(stop)
        if isinstance(prompts, str):
            raise InputError("sample() takes a list of prompts. Put the string in one.")
        if n < 1 or not 1 <= max_new_tokens < self.shape.context or not all(stops):
            raise InputError(
                f"sample() needs n of 1 or more, max_new_tokens from 1 to {self.shape.context - 1} and no empty stop "
                f"string, but got {n}, {max_new_tokens} and {stops}."
            )
        distribution = Distribution(temperature, top_k, top_p)
        encoded = [self.chat.prompt(prompt, prefill) for prompt in prompts]
        if not all(ids for _, ids in encoded):
            raise InputError("A prompt is empty, so there is no token to continue from.")
        limit = min(max_prompt_tokens or self.shape.context, self.shape.context - max_new_tokens)
        if any(len(ids) > limit for _, ids in encoded):
            warnings.warn(f"Prompts of more than {limit} tokens are skipped.", stacklevel=2)
        seeds = self.random if seed is None else random.Random(seed)
        fitting = [ids for _, ids in encoded if len(ids) <= limit]
        requests = [Request(ids, max_new_tokens, seeds.getrandbits(64)) for ids in fitting for _ in range(n)]
        completions = iter(self.generate(requests, distribution, stops, frozen, budget))
        return [
            [replace(next(completions), prompt=text) for _ in range(n if len(ids) <= limit else 0)]
            for text, ids in encoded
        ]

    def generate(
        self,
        requests: Sequence[Request],
        distribution: Distribution,
        stops: Sequence[str] = (),
        frozen: bool = False,
        budget: Budget | None = None,
    ) -> list[Completion]:
        """`sample` on token ids, where each request has its own length limit and seed."""
        lora, ending = self.reference if frozen else self.lora, Ending(self.chat, stops, budget)
        return self.sampler.generate(requests, lora, distribution, ending, self.plan.kv_tokens, self.plan.pack_tokens)

    def pack_logprobs(
        self, pack: Pack, targets: Sequence[tuple[int, ...]], temperature: float = 1.0, frozen: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Log-probs and entropies, end to end, of the tokens that each member's last positions predict."""
        hidden = run_pack(self.decoder, pack, self._block_lora(frozen), self.plan.checkpointed_blocks)
        last_rows = [rows[len(rows) - len(ids) :] for rows, ids in zip(pack.rows, targets, strict=True)]
        return fused_logprobs(
            hidden.index_select(0, on_device(last_rows, self.decoder)),
            self.decoder.head,
            on_device(targets, self.decoder),
            temperature,
            vocabulary=self.vocabulary,
            triton=self.backend.triton,
        )

    @torch.no_grad()
    def next_token_probabilities(self, prompts: Sequence[tuple[int, ...]], tokens: Sequence[int]) -> Tensor:
        """How likely each of `tokens` is to follow each prompt. Shared prefixes are computed once. [prompts, tokens]"""
        wanted = on_device([tokens], self.decoder)
        rows = self._predictions(prompts, [1] * len(prompts), lambda log_p: log_p[:, wanted].exp())
        return torch.cat(rows) if rows else torch.empty(0, len(tokens))

    @torch.no_grad()
    def likeliest_tokens(
        self, sequences: Sequence[tuple[int, ...]], last: Sequence[int], count: int
    ) -> list[list[dict[int, float]]]:
        """After each of a sequence's `last` tokens, the `count` likeliest next ones and their log-probs, best first."""
        tables = self._predictions(sequences, last, lambda log_p: torch.stack([x.double() for x in log_p.topk(count)], 1))
        return [[dict(zip(map(int, ids), log_p, strict=True)) for log_p, ids in table.tolist()] for table in tables]

    def _predictions(
        self, sequences: Sequence[tuple[int, ...]], last: Sequence[int], keep: Callable[[Tensor], Tensor]
    ) -> list[Tensor]:
        """What `keep` takes from the next-token log-probs at each sequence's `last` positions."""
        lora, members, kept = self._block_lora(frozen=False), [], []
        for pack in pack_sequences(sequences, self.plan.pack_tokens):
            rows = [rows[-last[member] :] for member, rows in zip(pack.members, pack.rows, strict=True)]
            hidden = run_pack(self.decoder, pack, lora)[on_device(rows, self.decoder)]
            logits = (head_logits(chunk, self.decoder.head)[:, : self.vocabulary] for chunk in hidden.split(128))
            kept += [keep(chunk.log_softmax(-1)) for chunk in logits]
            members += pack.members
        parts = torch.cat(kept).cpu().split([last[member] for member in members]) if kept else ()
        return [part for _, part in sorted(zip(members, parts, strict=True), key=lambda pair: pair[0])]

    def _block_lora(self, frozen: bool) -> list[BlockLora] | None:
        lora = self.reference if frozen else self.lora
        return by_block(lora.fused(self.backend.dtype)) if lora else None


def load(
    name_or_path: str | os.PathLike[str] | ModelFiles,
    lora_rank: int = 0,
    adapter: str | os.PathLike[str] | None = None,
    quantize: str | None = None,
    *,
    backend: Backend | None = None,
    seed: int = 0,
) -> Policy:
    """A Llama, Qwen2, Qwen3 or Gemma 3 model, by hub name or folder.

    `lora_rank` adds a fresh adapter to train, and `adapter` loads one from a folder in PEFT's format.
    `seed` starts the adapter and the sampler.
    """
    if quantize is not None:
        raise InputError(f'quantize="{quantize}" is not supported: weights load in bf16 or fp32. Leave it out.')
    if lora_rank < 0:
        raise InputError(f"lora_rank is {lora_rank}, but must be 0 or more.")
    files = name_or_path if isinstance(name_or_path, ModelFiles) else find_model(name_or_path)
    backend = backend or Backend.choose()
    if backend.varlen and (fault := varlen_fault(files.shape, backend)):
        warnings.warn(f"FlashAttention cannot run {files.name} here, so slower SDPA will: {fault}", stacklevel=2)
        backend = replace(backend, varlen=False)

    lora = None
    if adapter is not None:
        lora = Lora.load(Path(adapter), files.shape, backend.device)
        if lora_rank not in (0, lora.rank):
            raise InputError(f"The adapter in {adapter} has rank {lora.rank}, but lora_rank is {lora_rank}.")
    elif lora_rank:
        lora = Lora.fresh(files.shape, lora_rank, backend.device, seed)
    weights = files.weight_files()
    decoder = Decoder(files.shape, backend)
    load_weights(decoder, weights)
    policy = Policy(files.name, decoder, files.chat, lora)
    policy.random.seed(seed)
    return policy
