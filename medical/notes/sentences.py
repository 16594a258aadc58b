"""Splitting a note into sentences, and a flawed note and its clean version into the same ones."""

import re
from dataclasses import dataclass
from itertools import pairwise

_STOP = re.compile(r"""[.!?]["'”\N{RIGHT SINGLE QUOTATION MARK})\]]*$""")
_NEVER_LAST = re.compile(r"\(?(Drs?|Mrs?|Ms|Prof|St|Fig|[Aa]pprox|vs|cf|e\.g|i\.e)\.")
_INITIAL = re.compile(r"\(?[A-Z]\.")
_LIST_NUMBER = re.compile(r"\d{1,2}\.")
_SPECIES = re.compile(r"(Coli|Aureus|Pylori|Diff|Difficile|Pneumoniae|Influenzae|Pyogenes|Aeruginosa|Albicans)\b")
_LOWER_CASE_WORD = re.compile(r"\(?[a-z]+\b")  # not "pH" or "pCO2", which can open a sentence


@dataclass(frozen=True)
class Swap:
    """The sentences of a flawed note, and the one replacement that makes it clean."""

    sentences: tuple[str, ...]
    index: int
    correction: str


def split_sentences(text: str) -> tuple[str, ...]:
    words = text.split()
    cuts = sorted({0, len(words)} | _breaks(text))
    return tuple(" ".join(words[start:end]) for start, end in pairwise(cuts))


def find_swap(flawed: str, clean: str, error_sentence: str = "", corrected_sentence: str = "") -> Swap | None:
    """None unless the notes differ in exactly one sentence.

    Outside the words that differ, a break in either note is a break in both. The notes then agree on every other
    sentence, even where the change or their line breaks would lead the splitter to disagree with itself.
    """
    old, new = flawed.split(), clean.split()
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    old_breaks, new_breaks = _breaks(flawed), _breaks(clean)

    old_spans_two = any(head < at < old_end for at in old_breaks)
    new_spans_two = any(head < at < new_end for at in new_breaks)
    # A break in one version alone may be an abbreviation that is not listed here. The file's own labels settle it.
    labelled = _holds(error_sentence, old[head:old_end]) and _holds(corrected_sentence, new[head:new_end])
    if (old_spans_two and new_spans_two) or ((old_spans_two or new_spans_two) and not labelled):
        return None

    before = sorted({0} | {at for at in old_breaks | new_breaks if at <= head})
    from_end = {0} | {len(old) - at for at in old_breaks} | {len(new) - at for at in new_breaks}
    after = sorted((count for count in from_end if count <= tail), reverse=True)
    cuts = before + [len(old) - count for count in after]
    sentences = tuple(" ".join(old[start:end]) for start, end in pairwise(cuts))
    index, correction = len(before) - 1, " ".join(new[before[-1] : len(new) - after[0]])
    return Swap(sentences, index, correction) if old != new and sentences[index] and correction else None


def _common_start(old: list[str], new: list[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _holds(sentence: str, words: list[str]) -> bool:
    return " ".join(words) in " ".join(sentence.split())


def _breaks(text: str) -> set[int]:
    """The index of each word that opens a sentence, after the first."""
    words = re.findall(r"(\S+)(\s*)", text)
    breaks, previous, opens = set(), "", True
    for index, ((word, gap), (following, _)) in enumerate(pairwise(words), 1):
        # "1. Aspirin", "Plan: 1. Aspirin" and "Dr. J. Okafor"
        numbers_an_item = _LIST_NUMBER.fullmatch(word) and (opens or (previous.endswith(":") and word == "1."))
        in_a_name = _INITIAL.fullmatch(word) and _NEVER_LAST.fullmatch(previous) and previous.startswith(("Dr", "Prof"))
        goes_on = (numbers_an_item or in_a_name) and "\n" not in gap
        previous, opens = word, not goes_on and _ends_sentence(word, gap, following)
        if opens:
            breaks.add(index)
    return breaks


def _ends_sentence(word: str, gap: str, following: str) -> bool:
    if _NEVER_LAST.fullmatch(word) or (_INITIAL.fullmatch(word) and _SPECIES.match(following)):
        return False
    stop, new_line = bool(_STOP.search(word)), "\n" in gap
    # Each line of a lab list stands alone, but "E. coli" and a wrapped line go on in lower case.
    if _LOWER_CASE_WORD.match(following):
        return stop and new_line and not _INITIAL.fullmatch(word)
    return stop or new_line
