"""How a model marks the reasoning that it writes before its answer."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

TAGS = {  # the two tokens, and the text with which models start and end their reasoning
    ("<think>", "</think>"): ("<think>\n", "\n</think>\n\n"),
    ("[THINK]", "[/THINK]"): ("[THINK]", "[/THINK]"),
    ("<unused94>", "<unused95>"): ("<unused94>thought\n", "<unused95>"),  # MedGemma
}


@dataclass(frozen=True)
class Reasoning:
    """As a prefill, `start` makes the model reason and `skip` makes it answer at once, whatever the template wrote."""

    start: str
    end: str  # the answer follows it. `end.strip()` is the closing tag, to stop at or to end a budget with
    # "always": the template opens it. "on request": the template has a switch, which is off unless a prefill opens it.
    # "unknown": the tags exist, and only the model's first token tells. Every Gemma 3 has MedGemma's.
    used: Literal["always", "on request", "unknown"]

    @property
    def skip(self) -> str:
        return self.start + self.end


def find_reasoning(cue_off: str, cue_on: str, template: str, tokens: Container[str]) -> Reasoning | None:
    """From how the template asks for a reply with `enable_thinking` off and on, or else from the tags that exist."""
    for (opener, closer), texts in TAGS.items():
        if cue_off.rfind(opener) > cue_off.rfind(closer):
            return Reasoning(*texts, "always")
        if opener in cue_off + cue_on or closer in cue_off:
            return Reasoning(*texts, "on request")
    for (opener, closer), texts in TAGS.items():
        if closer in template or (opener in tokens and closer in tokens):
            return Reasoning(*texts, "unknown")
    return None
