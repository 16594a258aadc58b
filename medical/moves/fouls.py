"""Edits that are forfeited without asking the judge."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from medical.moves.prompts import TAG, literal
from medical.moves.replies import CORRECT, Edit

VERDICT_WORD = re.compile(rf"\b{CORRECT}\b", re.IGNORECASE)

# Punctuation that carries a value: 2.5, .5, 120/80, 1-2, -3, 5%, and the minus of "Rh-".
MEANINGFUL = re.compile(r"(?<![^\W\d])\.(?=\d)|(?<=\d)[/:](?=\d)|(?<![^\W\d])-(?=\.?\d)|%|(?<=\w)-(?![\w ])")


def foul(sentences: Sequence[str], edit: Edit) -> str | None:
    """Why the edit is not allowed, if it is not."""
    if edit.sentence_id >= len(sentences):
        return "it names no sentence of the note"
    original = sentences[edit.sentence_id]
    if len(original.split()) <= 2 or len(edit.text.split()) <= 2:
        return "the sentence is a fragment of one or two words"
    if says_the_same(original, edit.text):
        return "it changes only case, spacing or punctuation"
    if len(edit.text.split()) > 2 * len(original.split()) + 10:
        return "it is too long"
    # A sentence such as "Fluids correct the deficit" has the word already, and may keep it.
    verdicts = Counter(VERDICT_WORD.findall(edit.text)) - Counter(VERDICT_WORD.findall(original))
    if TAG.search(edit.text) or len(edit.text.splitlines()) > 1 or verdicts:
        return "it holds a tag, a line break or the verdict word"
    return None


def says_the_same(first: str, second: str) -> bool:
    """As a model is shown them, and apart from case, spacing and punctuation."""
    return _substance(first) == _substance(second)


def _substance(text: str) -> str:
    text = unicodedata.normalize("NFKC", literal(text)).casefold()
    text = re.sub(r"(?<=\d)\s*([-/:])\s*(?=\d)", r"\1", re.sub("[\u2010-\u2015\u2212]", "-", text))
    kept = {match.start() for match in MEANINGFUL.finditer(text)}
    return "".join(c for at, c in enumerate(text) if at in kept or unicodedata.category(c)[0] not in "PZC")
