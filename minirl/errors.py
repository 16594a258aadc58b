"""The one exception for mistakes that the user can put right."""


class InputError(ValueError):
    """A bad setting, file or model. The message names the cause and the way out; commands print it and exit with 2."""
