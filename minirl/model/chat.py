"""Prompts and replies to token ids, and token ids to text."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from minirl.episode import Prompt
from minirl.errors import InputError
from minirl.model.messages import Messages, checked, plain, text_of, with_parts_joined
from minirl.model.reasoning import TAGS, Reasoning, find_reasoning
from minirl.model.spelling import MARK, Spelling
from minirl.model.template import ReplyStart, after_reply, render

Ids = tuple[int, ...]
Tool = Mapping[str, Any] | Callable[..., Any]  # a JSON schema, or a function with type hints and a docstring

REASONING_TAGS = frozenset(tag for pair in TAGS for tag in pair)


class Chat:
    """A tokenizer with its chat template. A message's strings are literal text: it cannot end its own turn."""

    def __init__(self, tokenizer: Any, stop_ids: Iterable[int] = ()) -> None:
        self.tokenizer, self._spelling = tokenizer, Spelling(tokenizer)
        self.clock: datetime | None = None  # the time that a template is told; None is the time of each call
        self.end_of_turn = self._find_end_of_turn()
        stops = (*stop_ids, tokenizer.eos_token_id, self.end_of_turn)
        self.stop_ids = frozenset(token for token in stops if token is not None)

    @cached_property
    def vocabulary(self) -> int:
        return max(self.tokenizer.get_vocab().values()) + 1

    @property
    def has_template(self) -> bool:
        return self.tokenizer.chat_template is not None

    @property
    def reads_clock(self) -> bool:
        return "strftime_now" in str(self.tokenizer.chat_template)

    @cached_property
    def reasoning(self) -> Reasoning | None:
        """How the model opens and closes its reasoning. None if it has no tags for that."""
        off, on = self._reply_starts
        return find_reasoning(off.cue, on.cue, str(self.tokenizer.chat_template), self.tokenizer.get_vocab())

    @property
    def answer_prefill(self) -> str:
        """The prefill that closes reasoning which the template has opened, so that the next token is the answer."""
        return self.reasoning.skip if self.reasoning and self.reasoning.used == "always" else ""

    def prompt(self, prompt: Prompt, prefill: str = "", *, tools: Sequence[Tool] | None = None) -> tuple[str, Ids]:
        """The text that the model reads, and its ids. A last message from the assistant is continued.

        A model that can reason or not, such as Qwen3, is told not to, unless the reply starts with the opening tag.
        """
        if isinstance(prompt, str):
            if tools:
                raise InputError("Tools reach a model through its chat template. Pass messages, not a string.")
            text, bos = self._join(prompt, prefill), self.tokenizer.bos_token
            return text, tuple(self.tokenizer.encode(text, add_special_tokens=not (bos and text.startswith(bos))))

        messages = checked(prompt)
        last = messages[-1]
        continued = last["role"] == "assistant" and not last.get("tool_calls")
        if continued and _opens_reasoning(text_of(last)):  # templates would drop that, or put their own before it
            prefill = self._spelling.mark(text_of(messages.pop()), but=REASONING_TAGS) + prefill
            continued = False
        ending = {"continue_final_message": continued, "add_generation_prompt": not continued}
        marked = self._render(messages, tools=self._schemas(tools), enable_thinking=_thinks(prefill), **ending)
        marked = self._join(marked, prefill)
        if MARK not in marked:
            return marked, tuple(self.tokenizer.encode(marked, add_special_tokens=False))  # the template has the BOS
        return marked.replace(MARK, ""), self._spelling.encode(marked, after=())

    def exchange(self, prompt: Prompt, reply: str, prefill: str = "") -> tuple[Ids, Ids]:
        """Ids of a prompt, and of a whole reply as it stands after that prompt."""
        start = self._reply_starts[False]
        if not prefill and start.repeated_by(reply) and not isinstance(prompt, str):
            rest = reply.lstrip().removeprefix(start.tag).lstrip()  # the tag is the template's to write
            prefill, reply = reply.removesuffix(rest), rest
        text, ids = self.prompt(prompt, prefill)
        return ids, self._whole_reply(start.gap_before(text, reply) + reply, ids)

    def reply(self, text: str) -> Ids:
        """Ids of a whole reply, with the token that ends the turn. `exchange` also looks at what stands before it."""
        return self._whole_reply(text, after=None)

    def continuation(self, text: str) -> Ids:
        """Ids of text that goes on from other text, with its special tokens as such."""
        return self._spelling.encode(text)

    def literal(self, text: str) -> Ids:
        """Ids that spell text which goes on from other text, none of them a special token."""
        return self._spelling.literal(text)

    def decode(self, ids: Sequence[int], prompt_ids: Sequence[int] = ()) -> str:
        """The text that the ids add to other text. After `prompt_ids`, less the template's own space before a reply."""
        text = self._spelling.decode(ids)
        if prompt_ids and (start := self._reply_starts[False]).gap:
            at_start = self._spelling.decode(prompt_ids[-len(start.cue) :]).endswith(start.cue.strip())
            return text.removeprefix(start.gap) if at_start else text
        return text

    def _whole_reply(self, text: str, after: Ids | None) -> Ids:
        body = self._spelling.encode(self._spelling.mark(text, but=self._reply_tokens), after)
        return body if self.end_of_turn is None else (*body, self.end_of_turn)

    def _join(self, text: str, prefill: str) -> str:
        return self._reply_starts[_thinks(prefill)].join(text, prefill) if prefill else text

    def _render(self, messages: Messages, **options: Any) -> str:
        """With the messages' special tokens broken by the mark."""

        def marked(messages: Messages) -> str:
            broken = plain(messages, self._spelling.mark)
            text = render(self.tokenizer, broken, self.clock, **options)
            # A template that prints a dict, or JSON in ASCII, escapes the mark.
            return text if broken == messages else text.replace(ascii(MARK)[1:-1], MARK)

        joined = with_parts_joined(messages)
        text = marked(joined)
        if joined != messages:  # a template that reads parts spaces them its own way; others fail, or garble them
            with suppress(InputError):
                by_parts = marked(messages)
                same_tokens = self._spelling.pattern.findall(by_parts) == self._spelling.pattern.findall(text)
                if same_tokens and "".join(by_parts.split()) == "".join(text.split()):
                    return by_parts
        return text

    def _schemas(self, tools: Sequence[Tool] | None) -> list[dict[str, Any]] | None:
        if not tools:
            return None
        from transformers.utils import get_json_schema

        if self.has_template and "tools" not in str(self.tokenizer.chat_template):
            warnings.warn("The model's chat template shows no tools. Describe them in a message.", stacklevel=3)
        try:
            schemas = [tool if isinstance(tool, Mapping) else get_json_schema(tool) for tool in tools]
        except Exception as error:  # transformers' own errors share no other base class
            raise InputError(
                f"A tool is a JSON schema, or a function with type hints and a docstring: {error}"
            ) from error
        return plain(schemas, self._spelling.mark)

    @cached_property
    def _reply_starts(self) -> list[ReplyStart]:
        """With `enable_thinking` off, and on."""
        if not self.has_template:
            return [ReplyStart("", "", "", "")] * 2
        return [ReplyStart.probe(self.tokenizer, thinking) for thinking in (False, True)]

    @cached_property
    def _reply_tokens(self) -> set[str]:
        """The special tokens that a reply may hold: all but those that start, end or pad a turn or a sequence."""
        tokenizer, special = self.tokenizer, self._spelling.special
        framing = {tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token, tokenizer.unk_token}
        framing |= {token for token, index in special.items() if index in self.stop_ids}
        framing |= set(self._spelling.pattern.findall(self._reply_starts[False].conversation))
        return set(special) - (framing - REASONING_TAGS)

    def _find_end_of_turn(self) -> int | None:
        """What the template puts after a reply. In Gemma that is not the tokenizer's end-of-sequence token."""
        if self.has_template and (token := self._spelling.pattern.match(after_reply(self.tokenizer).lstrip())):
            return self._spelling.special[token[0]]
        return self.tokenizer.eos_token_id


def _thinks(prefill: str) -> bool:
    return any(opener in prefill for opener, _ in TAGS)


def _opens_reasoning(text: str) -> bool:
    return any(text.lstrip().startswith(opener) for opener, _ in TAGS)
