"""The fouls of a run whose `rules_version` is 1. It needs them to resume as it would have."""

import re
import unicodedata

from medical.moves.prompts import literal

# Punctuation that carries a value: 2.5, .5, 120/80, 1-2, -3, 5%, and the minus of "Rh-".
MEANINGFUL = re.compile(r"(?<![^\W\d])\.(?=\d)|(?<=\d)[/:](?=\d)|(?<![^\W\d])-(?=\.?\d)|%|(?<=\w)-(?![\w ])")


def says_the_same(first: str, second: str) -> bool:
    return _substance(first) == _substance(second)


def _substance(text: str) -> str:
    text = unicodedata.normalize("NFKC", literal(text)).casefold()
    text = re.sub(r"(?<=\d)\s*([-/:])\s*(?=\d)", r"\1", re.sub("[\u2010-\u2015\u2212]", "-", text))
    kept = {match.start() for match in MEANINGFUL.finditer(text)}
    return "".join(c for at, c in enumerate(text) if at in kept or unicodedata.category(c)[0] not in "PZC")
