"""Text to token ids and back, as the text stands in the middle of a sequence.

SentencePiece puts a space before whatever it encodes, and takes one off whatever it decodes. That is right only at
the start of a sequence, and a reply never stands there.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

# A special token that is to stay text is broken by this mark until the real ones have been found.
# Unicode reserves the character for such internal use.
MARK = "\ufdd0"


class Spelling:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._added = tokenizer.added_tokens_decoder
        self.special = {token.content: index for index, token in self._added.items() if token.special}
        longest_first = sorted(self.special, key=len, reverse=True)
        self.pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

        self._letter = self._alone("a")
        self._adds_space = tokenizer.convert_ids_to_tokens(list(self._letter))[0][0] in "▁Ġ"
        # Older SentencePiece tokenizers also add the space after each added token.
        after_token = tokenizer.encode("".join(longest_first[:1]) + "a", add_special_tokens=False)
        self._adds_space_again = self._adds_space and tuple(after_token[1:]) == self._letter

    def mark(self, text: str, but: Collection[str] = ()) -> str:
        """The text with its special tokens broken, so that `encode` spells them out."""
        return self.pattern.sub(lambda found: found[0] if found[0] in but else found[0][0] + MARK + found[0][1:], text)

    def encode(self, marked: str, after: Sequence[int] | None = None) -> tuple[int, ...]:
        """Unbroken special tokens get their ids. The text follows the ids `after`, or if that is None, other text."""
        ids: list[int] = []
        spaced = after is not None and (not after or (self._adds_space_again and after[-1] in self._added))
        for piece in self.pattern.split(marked):
            if piece in self.special:
                ids.append(self.special[piece])
                spaced = self._adds_space_again
            elif piece := piece.replace(MARK, ""):
                ids += self._alone(piece) if spaced else self.literal(piece)
        return tuple(ids)

    def literal(self, text: str) -> tuple[int, ...]:
        """Ids that spell the text after other text, none of them a special token."""
        for lead in (MARK, "\n") if self._adds_space else ():  # it takes the space, unless it merges with the text
            before, whole = self._alone(lead), self._alone(lead + text)
            if whole[: len(before)] == before:
                return whole[len(before) :]
        return self._alone(text)

    def decode(self, ids: Sequence[int]) -> str:
        backend = self.tokenizer.backend_tokenizer
        if not self._adds_space:
            return backend.decode(ids, skip_special_tokens=False)
        return backend.decode([*self._letter, *ids], skip_special_tokens=False).partition("a")[2]

    def _alone(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
