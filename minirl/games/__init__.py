"""Ready games."""

from minirl.games.many_turns import multi_turn
from minirl.games.one_turn import single_turn
from minirl.games.rewards import batched

__all__ = ["batched", "multi_turn", "single_turn"]
