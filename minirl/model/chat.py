"""Prompts to token ids, and token ids to text."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from minirl.episode import Message, Prompt
from minirl.errors import InputError

# A special token inside a message is broken by this mark until the template's own tokens have been found.
# Unicode reserves the character for such internal use.
MARK = "\ufdd0"


class Chat:
    """A tokenizer with its chat template. A message's content is literal text: it cannot end its own turn."""

    def __init__(self, tokenizer: Any, stop_ids: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        self._special = {t.content: index for index, t in tokenizer.added_tokens_decoder.items() if t.special}
        longest_first = sorted(self._special, key=len, reverse=True)
        self._special_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.end_of_turn = self._find_end_of_turn()
        self.stop_ids = frozenset({*stop_ids, tokenizer.eos_token_id, self.end_of_turn} - {None})

    @cached_property
    def vocabulary(self) -> int:
        return max(self.tokenizer.get_vocab().values()) + 1

    @property
    def has_template(self) -> bool:
        return self.tokenizer.chat_template is not None

    def prompt(self, prompt: Prompt, prefill: str = "") -> tuple[str, tuple[int, ...]]:
        """The text that the model reads, and its ids.

        A model that can reason or not, such as Qwen3, is told not to, unless `prefill` has the tag that opens it.
        """
        if isinstance(prompt, str):
            bos = self.tokenizer.bos_token
            text = prompt + prefill
            return text, tuple(self.tokenizer.encode(text, add_special_tokens=not (bos and text.startswith(bos))))
        messages = [self._marked(message) for message in prompt]
        marked = self._render(messages, add_generation_prompt=True, enable_thinking="<think>" in prefill) + prefill
        if MARK not in marked:
            return marked, tuple(self.tokenizer.encode(marked, add_special_tokens=False))  # the template has the BOS
        ids: list[int] = []
        for piece in self._special_pattern.split(marked):
            ids += [self._special[piece]] if piece in self._special else self.literal(piece.replace(MARK, ""))
        return marked.replace(MARK, ""), tuple(ids)

    def literal(self, text: str) -> tuple[int, ...]:
        """Ids that spell the text, none of them a special token."""
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def reply(self, text: str) -> tuple[int, ...]:
        """Ids of a whole reply, with the token that ends the turn."""
        return self.literal(text) + (() if self.end_of_turn is None else (self.end_of_turn,))

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)

    def _marked(self, message: Message) -> Message:
        if not hasattr(message, "keys") or not all(isinstance(message.get(key), str) for key in ("role", "content")):
            raise InputError(f'A message needs a "role" and a "content", both strings, but one is {message!r:.80}.')
        content = self._special_pattern.sub(lambda token: token[0][0] + MARK + token[0][1:], message["content"])
        return {**message, "content": content}

    def _render(self, messages: list[Message], **switches: bool) -> str:
        if not self.has_template:
            raise InputError("The model has no chat template. Use its instruction-tuned version, or pass strings.")
        try:
            return self.tokenizer.apply_chat_template(messages, tokenize=False, **switches)
        except (TemplateError, ValueError, IndexError) as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from error

    def _find_end_of_turn(self) -> int | None:
        """What the template puts after a reply. In Gemma that is not the tokenizer's end-of-sequence token."""
        if self.has_template:
            turns: list[Message] = [{"role": "user", "content": "?"}, {"role": "assistant", "content": MARK}]
            after = self._render(turns, add_generation_prompt=False).rpartition(MARK)[2]
            if token := self._special_pattern.match(after.lstrip()):
                return self._special[token[0]]
        return self.tokenizer.eos_token_id
