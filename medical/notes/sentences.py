"""Splitting a note into sentences, and a flawed note and its clean version into the same ones."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from medical.notes.stops import sentence_starts, words_of
from medical.notes.wrapping import unwrap

Splitter = Callable[[str], tuple[list[str], set[int]]]


@dataclass(frozen=True)
class Swap:
    """The sentences of a flawed note, and the one replacement that makes it clean."""

    sentences: tuple[str, ...]
    index: int
    correction: str


def find_breaks(text: str) -> tuple[list[str], set[int]]:
    """The words, and the index of each that opens a sentence, after the first."""
    words: list[str] = []
    breaks: set[int] = set()
    for line in map(words_of, unwrap(text)):
        breaks.update(len(words) + at for at in (0, *sentence_starts(line)))
        words += line
    return words, breaks - {0}


def split_sentences(text: str, splitter: Splitter = find_breaks) -> tuple[str, ...]:
    words, breaks = splitter(text)
    cuts = sorted({0, len(words)} | breaks)
    return tuple(" ".join(words[start:end]) for start, end in pairwise(cuts))


def find_swap(
    flawed: str, clean: str, error_sentence: str = "", corrected_sentence: str = "", splitter: Splitter = find_breaks
) -> Swap | None:
    """None unless the notes differ in exactly one sentence.

    Outside the words that differ, a break in either note is a break in both. The notes then agree on every other
    sentence, even where the change or their line breaks would lead the splitter to disagree with itself.
    """
    old, old_breaks = splitter(flawed)
    new, new_breaks = splitter(clean)
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail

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
