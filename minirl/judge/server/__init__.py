"""A model as an OpenAI-style chat completions server, for use as a judge. It needs the `remote` extra."""

from minirl.judge.server.app import make_app

__all__ = ["make_app"]
