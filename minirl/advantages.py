"""Rewards to advantages. Each role is on its own: no baseline or statistic mixes two.

Where the papers are silent, equal rewards give exactly 0. Normalising them would scale rounding residue, or the noise
of a KL penalty, up to the size of a real signal.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from minirl.episode import Completion, Episode
from minirl.errors import InputError

Floats = NDArray[np.float64]

GROUP_EPSILON = 1e-6  # added to a group's standard deviation
VARIANCE_FLOOR = 1e-8  # of a role's returns


def centred(rewards: Floats) -> Floats:
    """Each reward minus the mean: Dr. GRPO. [G] -> [G]"""
    return np.zeros_like(rewards) if _all_equal(rewards) else rewards - rewards.mean()


def standardised(rewards: Floats) -> Floats:
    """Centred, in units of the group's standard deviation: GRPO. [G] -> [G]"""
    return centred(rewards) / (rewards.std(ddof=1) + GROUP_EPSILON if len(rewards) > 1 else 1)


def leave_one_out(rewards: Floats) -> Floats:
    """Each reward minus the mean of the others: RLOO. [G] -> [G]"""
    return centred(rewards) * len(rewards) / max(1, len(rewards) - 1)


def whitened_returns(rewards: Floats, penalties: Sequence[Floats], weights: Sequence[Floats]) -> list[Floats]:
    """Each token's return, whitened over all of a role's tokens: REINFORCE++. The discount is 1."""
    if _all_equal(rewards):
        return [np.zeros_like(penalty) for penalty in penalties]
    returns = [reward - penalty[::-1].cumsum()[::-1] for reward, penalty in zip(rewards, penalties, strict=True)]
    flat, token_weights = np.concatenate(returns), np.concatenate(weights)
    mean = np.average(flat, weights=token_weights)
    variance = np.average((flat - mean) ** 2, weights=token_weights)
    return [(tokens - mean) / math.sqrt(max(variance, VARIANCE_FLOOR)) for tokens in returns]


GROUP_BASELINES = {"grpo": standardised, "dr_grpo": centred, "rloo": leave_one_out}


def chosen(completion: Completion) -> Floats:
    """1 for each token that the model chose, and 0 for each that the sampler forced."""
    mask = np.ones(len(completion.token_ids))
    mask[completion.forced.start : completion.forced.stop] = 0
    return mask


def takes_part(episode: Episode) -> bool:
    tokens = len(episode.completion.token_ids) - len(episode.completion.forced)
    return episode.reward is not None and episode.weight > 0 and tokens > 0


def compute_advantages(
    episodes: Sequence[Episode], algorithm: str, penalties: Sequence[Floats | None] | None = None
) -> list[Floats | None]:
    """An advantage for each token of each episode, or None for an episode that takes no part.

    `penalties` holds what the KL takes from the reward at each token.
    """
    for episode in episodes:
        check_episode(episode)
    result: list[Floats | None] = [None] * len(episodes)
    for role in members_by(episode.role if takes_part(episode) else None for episode in episodes):
        given = [penalties[index] if penalties else None for index in role]
        for index, advantage in zip(role, _one_role([episodes[i] for i in role], algorithm, given), strict=True):
            result[index] = advantage
    return result


def _one_role(episodes: list[Episode], algorithm: str, given: list[Floats | None]) -> list[Floats]:
    rewards = np.array([episode.reward for episode in episodes], dtype=np.float64)
    weights = np.array([episode.weight for episode in episodes], dtype=np.float64)
    penalties = [
        np.zeros(len(e.completion.token_ids)) if p is None else p for e, p in zip(episodes, given, strict=True)
    ]
    token_weights = [episode.weight * chosen(episode.completion) for episode in episodes]
    groups = members_by(episode.group for episode in episodes)

    if algorithm in GROUP_BASELINES:
        totals, scores = rewards - [penalty.sum() for penalty in penalties], np.zeros_like(rewards)
        for group in groups:
            if not (algorithm == "grpo" and _all_equal(rewards[group])):
                scores[group] = GROUP_BASELINES[algorithm](totals[group])
        advantages = [np.full_like(penalty, score) for penalty, score in zip(penalties, scores, strict=True)]
    elif algorithm == "reinforce++_baseline":
        for group in groups:
            rewards[group] = centred(rewards[group])
        advantages = whitened_returns(rewards, penalties, token_weights)
    elif algorithm == "reinforce++":
        advantages, groups = whitened_returns(rewards, penalties, token_weights), [list(range(len(episodes)))]
    else:
        raise InputError(f'There is no algorithm "{algorithm}".')

    for group in groups:
        holders = [index for index in group if episodes[index].bonus is not None]
        bonuses = np.array([episodes[index].bonus for index in holders], dtype=np.float64)
        if holders and not _all_equal(bonuses):
            for index, bonus in zip(holders, bonuses - np.average(bonuses, weights=weights[holders]), strict=True):
                advantages[index] += bonus
    return advantages


def members_by(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """The indices that share each key, leaving out those whose key is None."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            members[key].append(index)
    return list(members.values())


def check_episode(episode: Episode) -> None:
    if not isinstance(episode, Episode):
        raise InputError(f"The game returned {episode!r:.200} among its episodes. Return a flat list of Episode.")
    where = f'The episode of role "{episode.role}" and group "{episode.group}"'
    for name, value in (("reward", episode.reward), ("bonus", episode.bonus)):
        if value is not None and not is_finite_number(value):
            raise InputError(f"{where} has the {name} {value!r}. Give a finite number, or None if it has none.")
    if not (is_finite_number(episode.weight) and episode.weight >= 0):
        raise InputError(f"{where} has the weight {episode.weight!r}, but it must be finite, and 0 or more.")
    if episode.role is None or episode.group is None:
        raise InputError(f"{where} needs both: they say which baseline it has.")


def is_finite_number(value: object) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)


def _all_equal(values: Floats) -> bool:
    """Up to rounding, as 0.1 + 0.2 and 0.3 are."""
    return bool(np.ptp(values) <= 1e-12 * np.abs(values).max())
