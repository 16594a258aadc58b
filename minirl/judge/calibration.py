"""Where a judge's probabilities turn from no to yes, learnt from questions whose answer is known.

A model's probabilities rank far better than they measure: one says 0.8 for no and 0.9 for yes, and another 1e-6 and
0.99. Platt's method fits the true probability as a logistic function of the model's log-odds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minirl.episode import Floats

SURE = 0.6  # a ruling counts if answers like it are right this often, with yes and no equally common
EXTREME = 1e-6  # nearer to 0 or 1, a ruling is no surer. A server that lists only one of the words gives exactly 0 or 1
NEWTON_STEPS = 30


@dataclass(frozen=True)
class Band:
    """Below `floor` a ruling is no, and from `threshold` on it is yes. Between them the judge is in doubt."""

    floor: float
    threshold: float

    def read(self, ruling: float | None) -> bool | None:
        """None in doubt, as for no ruling at all."""
        if ruling is None or self.floor <= ruling < self.threshold:
            return None
        return ruling >= self.threshold


def area_under_curve(high: Sequence[float | None], low: Sequence[float | None]) -> float | None:
    """How often one of `high` is above one of `low`. Equal values count half, and so does a missing one."""
    if not high or not low:
        return None
    gaps = np.subtract.outer(np.array(high, dtype=float), np.array(low, dtype=float))
    return float(np.sign(np.nan_to_num(gaps).round(9)).mean() + 1) / 2


def fit_band(yes: Sequence[float], no: Sequence[float]) -> Band | None:
    """From rulings whose right answer is yes, and no. None unless a higher ruling speaks for yes."""
    if not yes or not no:
        return None
    yes_odds, no_odds = _log_odds(yes), _log_odds(no)
    if yes_odds.mean() <= no_odds.mean() + 1e-9:  # the fitted slope has the sign of this difference
        return None
    slope, offset = _platt(yes_odds, no_odds)
    sure = math.log(SURE / (1 - SURE))
    return Band(floor=_as_edge((-sure - offset) / slope), threshold=_as_edge((sure - offset) / slope))


def lower_edge(rulings: Sequence[float], share: float) -> float:
    """An edge that at most this share of the rulings lie below, unless they are a flat 0."""
    lowest_kept = np.quantile(_log_odds(rulings), share, method="lower")
    return _as_edge(lowest_kept - 0.02)  # by more than rounding moves it


def _platt(yes: Floats, no: Floats) -> tuple[float, float]:
    """The slope and offset of a logistic regression in which the two classes weigh the same."""
    sizes = [len(yes), len(no)]
    inputs = np.stack([np.concatenate([yes, no]), np.ones(sum(sizes))], axis=1)
    weights = np.repeat([1 / len(yes), 1 / len(no)], sizes)
    doubt = 1 / (min(sizes) + 2)  # targets short of 0 and 1 keep the slope finite where the classes do not overlap
    targets = np.repeat([1 - doubt, doubt], sizes)

    def loss(line: Floats) -> float:
        logits = inputs @ line
        return float(weights @ (np.logaddexp(0, logits) - targets * logits))

    line = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        p = (1 + np.tanh(inputs @ line / 2)) / 2
        gradient = inputs.T @ (weights * (p - targets))
        curvature = inputs.T * (weights * p * (1 - p)) @ inputs
        step = np.linalg.pinv(curvature) @ gradient
        if step @ gradient < 1e-12:
            break
        line = min((line - step / 2**halvings for halvings in range(6)), key=loss)  # a whole step can overshoot
    return line[0], line[1]


def _log_odds(rulings: Sequence[float]) -> Floats:
    p = np.clip(rulings, EXTREME, 1 - EXTREME)
    return np.log(p / (1 - p))


def _as_edge(log_odds: float) -> float:
    """A probability short enough to print and type. It is never 0 or 1, so those two always mean no and yes."""
    distance = max(1 / (1 + math.exp(min(abs(log_odds), 100))), EXTREME)  # to the nearer of them
    digits = 2 - math.floor(math.log10(distance))
    return round(distance if log_odds < 0 else 1 - distance, digits)
