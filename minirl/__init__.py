"""GRPO and REINFORCE++ for language models on one GPU.

tasks -> game(tasks, sample) -> episodes -> buffer -> advantages -> packs -> policy step
"""

import minirl.moved  # noqa: F401  (first, so that it sees every other module load)
from minirl import judge
from minirl.backend import Backend, FastPathWarning
from minirl.config import Config, check_settings, flag, setting
from minirl.distributed import from_first, join_ranks, together
from minirl.episode import Budget, Completion, Episode, Example, Form, Game, Message, Prompt, Sample
from minirl.errors import InputError
from minirl.games import batched, multi_turn, single_turn
from minirl.model.chat import Chat
from minirl.model.files import ModelFiles, find_model
from minirl.planning import preflight
from minirl.policy import Policy, load
from minirl.runs.disk import replacing
from minirl.runs.folder import Run
from minirl.terminal import printable
from minirl.trainer import train

__all__ = [
    "Backend",
    "Budget",
    "Chat",
    "Completion",
    "Config",
    "Episode",
    "Example",
    "FastPathWarning",
    "Form",
    "Game",
    "InputError",
    "Message",
    "ModelFiles",
    "Policy",
    "Prompt",
    "Run",
    "Sample",
    "batched",
    "check_settings",
    "find_model",
    "flag",
    "from_first",
    "join_ranks",
    "judge",
    "load",
    "multi_turn",
    "preflight",
    "printable",
    "replacing",
    "setting",
    "single_turn",
    "together",
    "train",
]
