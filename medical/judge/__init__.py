"""The four questions that settle what no label covers, and the audit of a judge on them."""

from medical.judge.questions import Question
from minirl.judge import Judge, LocalJudge, ask_once

__all__ = ["Judge", "LocalJudge", "Question", "ask_once"]
