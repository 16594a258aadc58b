"""The progress bar, and warnings about a run that is going nowhere."""

import sys
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from minirl.distributed import rank

EMPTY_STEPS = 3  # in a row before a warning


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        hidden = done >= total or rank() > 0
        self.bar = tqdm(desc=title, total=total, initial=done, unit="step", dynamic_ncols=True, disable=hidden)
        self.empty_steps = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()

    @staticmethod
    def say(text: str) -> None:
        if rank() == 0:
            tqdm.write(text, file=sys.stderr)

    def update(self, metrics: Mapping[str, Any]) -> None:
        rewards = {name: value for name, value in sorted(metrics.items()) if name.endswith("/reward")}
        shown = rewards or {"loss": metrics.get("loss")}
        text = ", ".join(f"{name.replace('/', ' ')} {value:.2f}" for name, value in shown.items() if value is not None)
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update()

        for alarm in metrics.get("alarms", ()):
            self.say(f"Warning: {alarm}")
        if metrics["skipped_updates"]:
            self.say("Warning: a gradient was not finite, so its update was skipped. Try a lower learning rate.")
        self.empty_steps = self.empty_steps + 1 if metrics.get("trained_episodes") == 0 else 0
        if self.empty_steps % (10 * EMPTY_STEPS) == EMPTY_STEPS:
            self.say(
                f"Warning: nothing was learnt in the last {self.empty_steps} steps, since no two rewards that share a "
                "baseline differed. Likely causes: every reply is malformed (add --warm-start-steps) or cut off "
                "(raise --max-new-tokens), groups have one member (raise --group-size), replies are unscored or "
                "prompts too long, or the task is too easy or too hard. The episode files show which."
            )
