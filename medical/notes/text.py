"""Repairing the text of notes."""

import re
from functools import lru_cache

import ftfy

_UNSURE = re.compile("|".join(re.escape(character.encode().decode("cp1252")) for character in "˚₀₂₃₄₅₆₇₈₉"))


def repair(text: str) -> str:
    """Undo UTF-8 that was read as cp1252.

    ftfy judges by context, so it gets one word at a time: a word then comes out the same in both versions of a note.
    """
    return text if text.isascii() else re.sub(r"[^ \t\r\n]+", lambda word: _repair_word(word[0]), text)


@lru_cache(maxsize=4096)
def _repair_word(word: str) -> str:
    # Two characters that lose their last byte on the way: the closing quote and the no-break space.
    word = re.sub("â€$", "”", word.removesuffix("Â"))
    # One word is too little for ftfy to be sure of subscripts, or of the ring that MEDEC uses as a degree sign.
    return _UNSURE.sub(lambda match: match[0].encode("cp1252").decode(), ftfy.fix_encoding(word))
