"""A game from a reward function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minirl.checks import is_finite_number
from minirl.episode import Episode, Game, Prompt, Sample
from minirl.errors import InputError


def single_turn(reward: Callable[[Any, str], float | None], group_size: int = 8) -> Game:
    """Each task is sampled `group_size` times, and each reply is scored by `reward(task, text)`.

    A task is a prompt, or has one under the key or attribute `prompt`. A reward of None leaves the reply unscored.
    """
    if group_size < 1:
        raise InputError(f"group_size is {group_size}, but must be 1 or more.")

    def score(task: Any, text: str) -> float | None:
        value = reward(task, text)
        if value is not None and not is_finite_number(value):
            raise InputError(f"The reward for the task {task!r:.200} is {value!r}. Return a finite number or None.")
        return None if value is None else float(value)

    def game(tasks: Sequence[Any], sample: Sample) -> list[Episode]:
        groups = sample([_prompt_of(task) for task in tasks], n=group_size)
        return [
            Episode(completion, score(task, completion.text), group=index)
            for index, (task, group) in enumerate(zip(tasks, groups, strict=True))
            for completion in group
        ]

    return game


def _prompt_of(task: Any) -> Prompt:
    prompt = task.get("prompt") if isinstance(task, Mapping) else getattr(task, "prompt", task)
    if not isinstance(prompt, str | list | tuple):
        raise InputError(f'The task {task!r:.200} is not a string or a list of messages, and has no "prompt".')
    return prompt
