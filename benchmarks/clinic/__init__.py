"""The synthetic world of `mechanisms.py`: its facts and notes, its three judges, and what its base model is taught."""
