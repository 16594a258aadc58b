"""The form of a reply: `<think>...</think><answer>...</answer>`, of which the prompt supplies the first tag."""

import re
from dataclasses import dataclass
from typing import Any

from medical.moves.rules import Rules
from minirl import Budget, Completion

TAGS = THINK, END_THINK, ANSWER, END_ANSWER = "<think>", "</think>", "<answer>", "</answer>"
CORRECT = "CORRECT"

# "3: text", and the other ways in which models number a line. The 2 of "2.5 mg" is no sentence number.
NUMBERED = re.compile(r"(?:sentence\s+)?([0-9]{1,6})(?:\s*:\s*|[.)]\s+)(\S.*)", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Edit:
    """A sentence's number and its new text: the attacker's move, or the assessor's correction."""

    sentence_id: int
    text: str


@dataclass(frozen=True)
class Reply:
    reasoning: str
    edit: Edit | None  # None is the verdict CORRECT


def write_reply(reply: Reply, reasoning: bool = True) -> str:
    """What a model would write after the prompt."""
    answer = f"{reply.edit.sentence_id}: {reply.edit.text}" if reply.edit else CORRECT
    return f"{reply.reasoning}{END_THINK}{ANSWER}{answer}{END_ANSWER}" if reasoning else answer


def parse_reply(text: str, reasoning: bool = True) -> Reply | None:
    """None if it is malformed."""
    thought, answer = "", text
    if reasoning:
        thought, _, rest = text.partition(END_THINK)
        rest = rest.strip()
        in_order = rest.startswith(ANSWER) and rest.endswith(END_ANSWER)
        if not (in_order and thought.strip() and all((THINK + text).count(tag) == 1 for tag in TAGS)):
            return None
        answer = rest[len(ANSWER) : -len(END_ANSWER)]
    thought, answer = thought.strip(), answer.strip()
    if answer.removesuffix(".").upper() == CORRECT:
        return Reply(thought, None)
    match = NUMBERED.fullmatch(answer)
    return Reply(thought, Edit(int(match[1]), match[2])) if match else None


def read_completion(completion: Completion, rules: Rules) -> Reply | None:
    return None if completion.finish_reason == "length" else parse_reply(completion.text, rules.reasoning)


def sampling_options(rules: Rules) -> dict[str, Any]:
    """What makes `sample` start and end a reply in this form."""
    if not rules.reasoning:
        return {}
    budget = {"budget": Budget(rules.think_tokens, END_THINK, ANSWER)} if rules.think_tokens else {}
    return {"prefill": THINK, "stop": [END_ANSWER], **budget}
