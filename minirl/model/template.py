"""Rendering a chat template, and learning from a made-up conversation what it writes around a reply."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from minirl.errors import InputError
from minirl.model.messages import Messages, with_content, without_system_turn
from minirl.model.reasoning import TAGS

QUESTION, REPLY = "\ufdd1", "\ufdd2"  # no template has these characters


def render(tokenizer: Any, messages: Messages, clock: datetime | None = None, **options: Any) -> str:
    """Messages that the template refuses are tried again in plainer shapes."""
    if tokenizer.chat_template is None:
        raise InputError("The model has no chat template. Use its instruction-tuned version, or pass strings.")
    errors = []
    for attempt in (messages, with_content(messages), without_system_turn(with_content(messages))):
        try:
            template = tokenizer.get_chat_template(tools=options.get("tools"))
            template = _at_time(template, clock) if clock else template
            return tokenizer.apply_chat_template(attempt, chat_template=template, tokenize=False, **options)
        except (TemplateError, ValueError, LookupError, TypeError) as error:
            errors.append(error)
    reason = str(errors[0]).partition("\n")[0][:200]
    raise InputError(f"The model's chat template refuses these messages: {reason}") from errors[0]


def _at_time(template: str, clock: datetime) -> str:
    """transformers lets no function into a template, so a macro of the same name hides its `strftime_now`."""
    if "strftime_now" not in template:
        return template
    codes = sorted(set(re.findall(r"(?<!\{)%-?[a-zA-Z]", template)))
    filled = "".join(f".replace('{code}', {json.dumps(clock.strftime(code))})" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}\n" + template


def after_reply(tokenizer: Any) -> str:
    """What the template writes after a reply that ends the conversation."""
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": REPLY}]
    return render(tokenizer, turns).rpartition(REPLY)[2]


@dataclass(frozen=True)
class ReplyStart:
    """What the template writes between a user's text and the reply."""

    cue: str  # all of it, when it asks for a reply: "<|im_end|>\n<|im_start|>assistant\n<think>\n"
    opening: str  # the end of the cue that is already part of the reply: "<think>\n"
    gap: str  # white space that it puts before a reply but leaves out of the cue, as Mistral's does
    conversation: str  # the whole made-up conversation

    @classmethod
    def probe(cls, tokenizer: Any, thinking: bool) -> "ReplyStart":
        turns = [("system", "."), ("user", QUESTION), ("assistant", REPLY), ("user", QUESTION)]
        messages = [{"role": role, "content": content} for role, content in turns]
        conversation = render(tokenizer, messages, add_generation_prompt=True, enable_thinking=thinking)
        before_reply = conversation.partition(QUESTION)[2].partition(REPLY)[0]
        cue = conversation.rpartition(QUESTION)[2]

        header = max(size for size in range(len(cue) + 1) if before_reply.startswith(cue[:size]))
        reply_begins = min([header, *(cue.index(start) for start, _ in TAGS if start in cue)])
        gap = before_reply.removeprefix(cue)
        return cls(cue, cue[reply_begins:].lstrip(), gap if gap.isspace() else "", conversation)

    @property
    def tag(self) -> str:
        """The tag or the word that the opening starts with."""
        found = re.match(r"<[^<>]+>|\[[^][]+\]|\S+", self.opening)
        return found[0] if found else ""

    def repeated_by(self, text: str) -> bool:
        return bool(self.tag) and text.lstrip().startswith(self.tag)

    def join(self, prompt: str, prefill: str) -> str:
        """A prefill that starts as the template's opening does takes its place, and keeps its spacing after the tag."""
        if self.repeated_by(prefill) and prompt.endswith(self.opening):
            written, wanted = self.opening.removeprefix(self.tag), prefill.lstrip().removeprefix(self.tag)
            spacing = "" if wanted[:1].isspace() else written.removesuffix(written.lstrip())
            return prompt.removesuffix(self.opening) + self.tag + spacing + wanted
        return prompt + self.gap_before(prompt, prefill) + prefill

    def gap_before(self, prompt: str, text: str) -> str:
        return self.gap if text[:1].strip() and prompt.endswith(self.cue) else ""
