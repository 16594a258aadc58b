"""What a game hands back is checked before anything is learnt from it."""

import math
from numbers import Real

import numpy as np

from minirl.episode import Episode
from minirl.errors import InputError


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
