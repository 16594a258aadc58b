"""Which full stops end a sentence, and which belong to an abbreviation, a name or a list's number."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\u3001-\u303f\uff01-\uff60]"
_CLOSERS = r"""["'”\u2019»)\]」』】\uff09]*"""
STOP = regex.compile(rf"[.!?؟\u06d4।。｡\uff01\uff0e\uff1f]{_CLOSERS}$")
LOWER_CASE_WORD = regex.compile(r"\(?\p{Ll}+\b(?!(?<=\p{Greek})-)")  # "pH" and "β-hCG" can open a sentence
OPENER = regex.compile(r"(?i:he|she|they|we|it|his|her|the|there|this|patient|pt|denies|f/u)\b(?!-)|An? \p{Ll}|No\b")

# Chinese and Japanese put no space after a stop. A quotation that goes on with と is part of its sentence.
_CJK_STOP = regex.compile(
    rf"(?:[。｡\uff01\uff1f]+|(?<!\d)\uff0e|(?<={CJK})[.!?](?={CJK}))(?>{_CLOSERS})(?!(?<=[」』])と)"
)

_TITLE = regex.compile(r"\(?(?:Drs?|DR|Mrs?|MRS|Ms|Prof|St|Fig|[Aa]pprox|vs|cf|e\.g|i\.e|z\.B|bzw|ggf|Sra?|Dra)\.")
_INITIAL = regex.compile(r"\(?\p{Lu}\.")
_SPECIES = regex.compile(
    r"\p{Ll}{3,}|(?:Coli|Aureus|Pylori|Diff|Difficile|Pneumoniae|Influenzae|Pyogenes|Aeruginosa|Albicans)\b"
)
_LIST_NUMBER = regex.compile(r"\d{1,2}\.")
# These lead up to the next word, as in "67 y.o. M" and "Tab. Aspirin".
_LEADING = regex.compile(
    r"\(?(?:(?i:\d*y\.?o|\d*[ap]\.m|u\.s|pt|hx|dx|tx|rx|fx|inj|vit|temp|resp|abd|bilat|dept|hosp|wt|ht|incl|esp|"
    r"max|neg|pos|ref|rt|lt|ca)|Tab|Cap|Syp|Staph|Strep|Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\."
)
_DOTTED = regex.compile(r"\(?(?:\p{L}\d*\.){2,}|q\.?\d*\.?[hd]\.")  # "b.i.d.", "q.6h."
_SHORT_FORM = regex.compile(
    r"\(?[\d.,-]*(?i:\p{L}|mg|mcg|ml|meq|iu|cc|[cm]m|kg|lbs?|oz|tabs?|caps?|gtts?|tsp|tbsp|min|sec|hrs?|wks?|mos?|yrs?|"
    r"po|iv|bid|tid|qid|qd|qhs|prn|etc|spp?|al|no|nr)\."
)
_DIRECTION = regex.compile(r"(?i:daily|nightly|weekly|po|[btq]id|qd|qhs|qam|qpm|prn|q\d+h|x\d*|(?:\p{L}\.){2,})(?!\w)")


def words_of(line: str) -> list[str]:
    return _CJK_STOP.sub(r"\g<0> ", line).split()


def sentence_starts(words: Sequence[str]) -> Iterator[int]:
    """The index of each word of a line that opens a sentence, after the first."""
    start = 0
    for at, (word, following) in enumerate(pairwise(words)):
        if word.endswith(":") and at - start < 5 and words[start][0].isupper() and following[0].islower():
            start = at + 1  # the text after a label shows whether its writer uses capitals
        if not STOP.search(word):
            continue
        previous = words[at - 1] if at else ""
        numbers_an_item = _LIST_NUMBER.fullmatch(word) and (at == start or (previous.endswith(":") and word == "1."))
        in_a_name = _INITIAL.fullmatch(word) and _TITLE.fullmatch(previous) and previous.startswith(("Dr", "Prof", "M"))
        if numbers_an_item or in_a_name or never_last(word, following):
            continue
        if _ends_sentence(word, " ".join(words[at + 1 : at + 3]), uses_capitals=not words[start].islower()):
            start = at + 1
            yield start


def never_last(word: str, following: str) -> bool:
    """As in "Dr. Okafor" and "E. coli"."""
    return bool(_TITLE.fullmatch(word) or (_INITIAL.fullmatch(word) and _SPECIES.match(following)))


def is_abbreviation(word: str) -> bool:
    return any(kind.fullmatch(word) for kind in (_LEADING, _DOTTED, _SHORT_FORM))


def _ends_sentence(word: str, rest: str, uses_capitals: bool) -> bool:
    if _CJK_STOP.search(word):
        return True
    if OPENER.match(rest) and (rest[0].isupper() or not uses_capitals):
        return True
    if _LIST_NUMBER.fullmatch(rest.split()[0]) and not _LEADING.fullmatch(word) and word != "No.":
        return True
    if _LEADING.fullmatch(word) or (word in ("No.", "Nr.") and rest[0].isdigit()):
        return False
    if LOWER_CASE_WORD.match(rest):  # among capitalised sentences, the word is likely an abbreviation not listed here
        return not uses_capitals and not is_abbreviation(word)
    if _DOTTED.fullmatch(word) and rest[0] in "0123456789(":
        return False
    return not (is_abbreviation(word) and _DIRECTION.match(rest))
