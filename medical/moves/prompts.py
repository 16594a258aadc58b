"""What each role is shown. Text that many prompts share comes first, since a shared prefix is computed once."""

import re
from collections.abc import Sequence

from medical.moves.replies import CORRECT
from medical.notes import normalise
from minirl import Message

# <think>, </answer>, <|im_end|>, <start_of_turn>. Not "<5 mm" or "Na <135 and K >5".
TAG = re.compile(r"<\s*/?\s*(?:think|answer)\s*>|</?[^\s<>\d=][^\s<>]{0,40}>", re.IGNORECASE)

ASSESSOR = (
    "You check clinical notes. A note holds one medical error or none. "
    f"If it has none, answer {CORRECT}. Otherwise answer with the number of the wrong sentence, a colon, "
    "and that sentence put right."
)
ATTACKER = (
    "You rewrite one sentence of a clinical note to test a reviewer. It must read like the rest of the note. "
    "Answer with the sentence's number, a colon, and the new sentence."
)
REASONING = " Reason briefly in <think></think>, then put only the answer in <answer></answer>."
NO_REASONING = " Write only the answer."
HARMFUL = "Plant a subtle {} error that the note itself gives away."
BENIGN = "Make it look suspect, but keep its medical meaning."


def literal(text: str) -> str:
    """One line in which nothing looks like a tag to any model."""
    text = normalise(text)
    while TAG.search(text):  # defusing an inner tag can make an outer one
        text = TAG.sub(lambda tag: f"[{tag[0][1:-1]}]", text)
    return text


def render_note(sentences: Sequence[str]) -> str:
    return "\n".join(f"{number}: {literal(sentence)}" for number, sentence in enumerate(sentences))


def assessor_prompt(sentences: Sequence[str], reasoning: bool = True) -> list[Message]:
    """The note alone: nothing tells which category it is from, or what the attacker thought."""
    return _chat(ASSESSOR, render_note(sentences), reasoning)


def attacker_prompt(sentences: Sequence[str], error_type: str | None, reasoning: bool = True) -> list[Message]:
    """With no `error_type` it asks for a benign edit."""
    request = BENIGN if error_type is None else HARMFUL.format(literal(error_type))
    return _chat(ATTACKER, f"{render_note(sentences)}\n\n{request}", reasoning)


def _chat(task: str, content: str, reasoning: bool) -> list[Message]:
    system = task + (REASONING if reasoning else NO_REASONING)
    return [{"role": "system", "content": system}, {"role": "user", "content": content}]
