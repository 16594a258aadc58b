"""A self-play game that teaches a model to find errors in clinical notes."""
