"""Ready games."""

from minirl.games.one_turn import single_turn

__all__ = ["single_turn"]
