"""A model that answers two-way questions: in this process, behind a URL, or as the server."""

from minirl.judge.address import KEY_VARIABLE
from minirl.judge.local import LocalJudge
from minirl.judge.opening import connect, serve
from minirl.judge.questions import Judge, Query, TwoWay, ask_once

__all__ = ["KEY_VARIABLE", "Judge", "LocalJudge", "Query", "TwoWay", "ask_once", "connect", "serve"]
