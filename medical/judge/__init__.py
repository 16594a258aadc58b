"""The frozen judge, which rules on what no label covers."""

from medical.judge.local import LocalJudge
from medical.judge.questions import Judge, Question, ask_once

__all__ = ["Judge", "LocalJudge", "Question", "ask_once"]
