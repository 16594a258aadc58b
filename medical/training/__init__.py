"""From settings to a finished run: the notes and their split, the judge, the monitor, and `train` itself."""
