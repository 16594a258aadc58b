"""Playing one batch of tasks, and the figures that describe how it went."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from minirl.checks import check_episode
from minirl.config import Config
from minirl.distributed import gather, own_part, rank
from minirl.episode import Completion, Episode, Floats, Game, Prompt
from minirl.grouping import members_by
from minirl.policy import Policy


def seed_step(policy: Policy, config: Config, label: object) -> None:
    """Seed the sampler, and the global generators that a game may use, from the run's seed, `label` and the rank."""
    seed = random.Random(f"{config.seed} {label}" + (f" {rank()}" if rank() else "")).getrandbits(32)
    policy.random.seed(f"sampler {seed}")
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def play(policy: Policy, game: Game, tasks: Sequence[Any], config: Config) -> tuple[list[Episode], dict[str, Any]]:
    """Each rank plays its part of the tasks, and gets everyone's episodes."""
    parts = gather(_play_part(policy, game, own_part(tasks), config))
    if len(parts) == 1:
        return parts[0]
    # Games number their groups from 0 on every rank.
    episodes = [replace(e, group=f"{index}/{e.group}") for index, (own, _) in enumerate(parts) for e in own]
    return episodes, {
        name: (max if name.startswith("seconds") else sum)(metrics[name] for _, metrics in parts)
        for name in parts[0][1]
    }


def _play_part(
    policy: Policy, game: Game, tasks: Sequence[Any], config: Config
) -> tuple[list[Episode], dict[str, Any]]:
    """The game samples with the run's settings, unless it passes its own."""
    names = ("max_new_tokens", "max_prompt_tokens", "temperature", "top_k", "top_p")
    defaults = {name: getattr(config, name) for name in names}
    metrics = {"sampled_tokens": 0, "skipped_prompts": 0, "seconds/sampling": 0.0}

    def sample(prompts: Sequence[Prompt], n: int = 1, **options: Any) -> list[list[Completion]]:
        start = time.perf_counter()
        groups = policy.sample(prompts, n, **defaults | options)
        metrics["seconds/sampling"] += time.perf_counter() - start
        metrics["sampled_tokens"] += sum(len(completion.token_ids) for group in groups for completion in group)
        metrics["skipped_prompts"] += sum(not group for group in groups)
        return groups

    start = time.perf_counter()
    episodes = list(game(tasks, sample)) if tasks else []
    metrics["seconds/game"] = time.perf_counter() - start - metrics["seconds/sampling"]
    for episode in episodes:
        check_episode(episode)
    return episodes, metrics


def role_metrics(episodes: Sequence[Episode], advantages: Sequence[Floats | None]) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for members in members_by(episode.role for episode in episodes):
        own = [episodes[index] for index in members]
        rewards = [episode.reward for episode in own if episode.reward is not None]
        figures = {
            "reward": fmean(rewards) if rewards else None,
            "episodes": len(own),
            "unscored": len(own) - len(rewards),
            "with_advantage": sum(a is not None and bool(a.any()) for a in (advantages[index] for index in members)),
            "mean_tokens": fmean(len(episode.completion.token_ids) for episode in own),
            "cut_off": fmean(episode.completion.finish_reason == "length" for episode in own),
        }
        metrics |= {f"{own[0].role}/{name}": value for name, value in figures.items()}
    return metrics
