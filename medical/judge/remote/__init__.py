"""A judge behind an OpenAI-style chat completions endpoint. It needs the `remote` extra."""

from medical.judge.remote.client import JudgeOutage
from medical.judge.remote.judge import RemoteJudge

__all__ = ["JudgeOutage", "RemoteJudge"]
