"""A judge behind an OpenAI-style chat completions endpoint. It needs the `remote` extra."""

from minirl.judge.remote.chat import RemoteChat
from minirl.judge.remote.client import JudgeOutage
from minirl.judge.remote.judge import RemoteJudge

__all__ = ["JudgeOutage", "RemoteChat", "RemoteJudge"]
