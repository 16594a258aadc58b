"""The policy step: reference pass, checkpointed backward pass, optimizer."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from minirl.advantages import Floats, compute_advantages, takes_part
from minirl.buffer import Batch, Reply, make_batches, select_replies
from minirl.config import Config
from minirl.distributed import add_up, add_up_gradients, copy_from_first, gather
from minirl.episode import Completion, Episode
from minirl.kl import kl_estimate
from minirl.loss import clipped_loss
from minirl.policy import Policy

Metrics = dict[str, Any]


def make_optimizer(parameters: list[Tensor], config: Config) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"betas": (config.adam_beta1, 0.999), "weight_decay": config.weight_decay}
    if config.optimizer == "adamw8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(parameters, **options)
    # On a GPU, the step that is not fused takes another copy of all the parameters.
    return torch.optim.AdamW(parameters, fused=parameters[0].is_cuda or None, **options)


class Learner:
    """A policy and its optimizer. Every rank is given all the episodes, and runs its part through the model."""

    def __init__(self, policy: Policy, config: Config) -> None:
        self.policy, self.trained, self.config = policy, policy.trainable(), config
        self.parameters = list(self.trained.tensors.values())
        self.optimizer = make_optimizer(self.parameters, config)
        self.optimizer.zero_grad()  # an earlier run of this policy may have stopped in a backward pass
        self.updates = 0  # begun so far, which tells whether the weights have changed since some moment

    def reinforce(
        self, episodes: Sequence[Episode], learning_rate: float, supervised: Sequence[Completion] = ()
    ) -> tuple[list[Floats | None], Metrics]:
        """Update on one rollout, with `supervised` mixed in. Returns each episode's advantages, and the metrics."""
        config, metrics = self.config, dict[str, Any]()
        penalties = None
        if config.kl_coef and config.kl_in == "reward":
            penalties, metrics["kl"] = self._kl_penalties(episodes)
        advantages = compute_advantages(episodes, config.algorithm, penalties)
        replies, metrics["skipped_groups"] = select_replies(episodes, advantages)
        batches = self._batches(replies, config.loss_mean)
        metrics["trained_episodes"] = len(replies)
        metrics |= add_up({"packed_tokens": sum(len(batch.pack.tokens) for batch in batches)})

        with_kl = config.kl_coef and config.kl_in == "loss"
        references = [self._reference(batch) if with_kl else None for batch in batches]
        old: dict[int, Tensor] = {}

        def backward() -> Metrics:
            sums = self._reinforce_backward(batches, references, old)
            return sums | ({"sft_loss": self._supervised_backward(supervised, config.sft_coef)} if supervised else {})

        updates = [self._update(backward, learning_rate) for _ in range(config.updates_per_rollout)]
        if "logprob_gap" in updates[0]:
            metrics["logprob_gap"] = updates[0]["logprob_gap"]  # later updates have left the sampler's weights
        metrics["skipped_updates"] = sum(update["skipped_updates"] for update in updates)
        return advantages, {
            name: sum(update[name] for update in updates) / len(updates) for name in updates[0]
        } | metrics

    def supervise(self, completions: Sequence[Completion], learning_rate: float) -> Metrics:
        return self._update(lambda: {"loss": self._supervised_backward(completions, 1.0)}, learning_rate)

    def follow_first(self) -> None:
        """Every rank takes up the weights that rank 0 has."""
        copy_from_first(self.parameters)
        self.trained.refresh()

    def _update(self, backward: Callable[[], Metrics], learning_rate: float) -> Metrics:
        """If the GPU's memory runs out despite the plan, the gradient starts over with more blocks checkpointed."""
        policy = self.policy
        while True:
            try:
                sums = backward()
                break
            except torch.OutOfMemoryError:
                if policy.plan.checkpointed_blocks >= (layers := policy.shape.layers):
                    raise
            self.optimizer.zero_grad()
            policy.decoder.zero_grad()  # bf16 gradients that were on their way to the masters
            blocks = min(layers, policy.plan.checkpointed_blocks + math.ceil(layers / 4))
            policy.plan = replace(policy.plan, checkpointed_blocks=blocks)
            warnings.warn(f"Memory ran out, so {blocks} of {layers} blocks are now checkpointed.", stacklevel=2)
        return add_up(sums) | self._apply(learning_rate)

    def _reinforce_backward(
        self, batches: list[Batch], references: list[Tensor | None], old: dict[int, Tensor]
    ) -> Metrics:
        config = self.config
        sums: dict[str, Any] = defaultdict(float)  # kept on the device: reading one would stall it after every pack
        for index, (batch, reference) in enumerate(zip(batches, references, strict=True)):
            logprobs, entropy = self.policy.pack_logprobs(batch.pack, batch.targets, batch.temperature)
            # The first update runs on the weights that sampled, so its own log-probs are the old ones.
            before = old.setdefault(index, logprobs.detach())
            loss, clipped = clipped_loss(logprobs, before, batch.advantages, config.clip_low, config.clip_high)
            terms = {
                "entropy": entropy,
                "clip_fraction": clipped,
                "logprob_gap": (before - batch.sampled_logprobs).abs(),
            }
            if reference is not None:
                terms["kl"] = kl_estimate(logprobs, reference, config.estimator)
                loss = loss + config.kl_coef * terms["kl"]
            (loss * batch.shares).sum().backward()
            for name, values in (terms | {"loss": loss}).items():
                sums[name] += (values.detach() * batch.shares).sum()
        return {name: float(value) for name, value in sums.items()}

    def _supervised_backward(self, completions: Sequence[Completion], coefficient: float) -> float:
        losses = []
        for batch in self._batches([Reply.plain(completion) for completion in completions], "token"):
            loss = -(self.policy.pack_logprobs(batch.pack, batch.targets)[0] * batch.shares).sum()
            (coefficient * loss).backward()
            losses.append(loss.detach())
        return float(sum(losses))

    def _apply(self, learning_rate: float) -> Metrics:
        """With no gradient, or one that is not finite, the weights and the optimizer stay as they are."""
        add_up_gradients(self.parameters)
        norm = float(torch.nn.utils.clip_grad_norm_(self.parameters, self.config.max_grad_norm))
        if math.isfinite(norm):
            self.updates += 1
            self.optimizer.param_groups[0]["lr"] = learning_rate
            self.optimizer.step()
            self.trained.refresh()
        self.optimizer.zero_grad()
        return {"grad_norm": norm, "learning_rate": learning_rate, "skipped_updates": int(not math.isfinite(norm))}

    def _kl_penalties(self, episodes: Sequence[Episode]) -> tuple[list[Floats | None], float]:
        """What the KL takes from each token's reward, and the mean KL. The sampler's log-probs save a forward pass."""
        playing = [index for index, episode in enumerate(episodes) if takes_part(episode)]
        own, mean = {}, 0.0
        for batch in self._batches([Reply.plain(episodes[index].completion) for index in playing], "token"):
            kl = kl_estimate(batch.sampled_logprobs, self._reference(batch), self.config.estimator)
            kl = torch.where(batch.shares > 0, kl, 0)  # a forced token costs nothing
            mean += float(kl @ batch.shares)
            for member, part in zip(batch.members, kl.cpu().split([len(ids) for ids in batch.targets]), strict=True):
                own[playing[member]] = self.config.kl_coef * part.double().numpy()
        penalties = {index: penalty for part in gather(own) for index, penalty in part.items()}
        return [penalties.get(index) for index in range(len(episodes))], sum(gather(mean))

    @torch.no_grad()
    def _reference(self, batch: Batch) -> Tensor:
        return self.policy.pack_logprobs(batch.pack, batch.targets, batch.temperature, frozen=True)[0]

    def _batches(self, replies: Sequence[Reply], loss_mean: str) -> list[Batch]:
        return make_batches(replies, self.policy.plan.pack_tokens, loss_mean, self.policy.backend.device)
