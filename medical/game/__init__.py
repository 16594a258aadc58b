"""The two turns, and what they pay."""

from medical.game.play import MedicalGame, Showing, side_weights

__all__ = ["MedicalGame", "Showing", "side_weights"]
