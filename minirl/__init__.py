from minirl.errors import InputError

__all__ = ["InputError"]
