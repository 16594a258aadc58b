"""Version 1 of the reader's rules, for resuming the runs that began with them. Any edit here can stop a resume."""

import re
from itertools import pairwise

import ftfy

from medical.notes.csv_rows import Header
from medical.notes.rules import ReaderRules

_STOP = re.compile(r"""[.!?]["'”\N{RIGHT SINGLE QUOTATION MARK})\]]*$""")
_NEVER_LAST = re.compile(r"\(?(Drs?|Mrs?|Ms|Prof|St|Fig|[Aa]pprox|vs|cf|e\.g|i\.e)\.")
_INITIAL = re.compile(r"\(?[A-Z]\.")
_LIST_NUMBER = re.compile(r"\d{1,2}\.")
_SPECIES = re.compile(r"(Coli|Aureus|Pylori|Diff|Difficile|Pneumoniae|Influenzae|Pyogenes|Aeruginosa|Albicans)\b")
_LOWER_CASE_WORD = re.compile(r"\(?[a-z]+\b")  # not "pH" or "pCO2", which can open a sentence


def _find_breaks(text: str) -> tuple[list[str], set[int]]:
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
    return text.split(), breaks


def _ends_sentence(word: str, gap: str, following: str) -> bool:
    if _NEVER_LAST.fullmatch(word) or (_INITIAL.fullmatch(word) and _SPECIES.match(following)):
        return False
    stop, new_line = bool(_STOP.search(word)), "\n" in gap
    # Each line of a lab list stands alone, but "E. coli" and a wrapped line go on in lower case.
    if _LOWER_CASE_WORD.match(following):
        return stop and new_line and not _INITIAL.fullmatch(word)
    return stop or new_line


def _wording(text: str) -> str:
    """What is left without case, spacing and punctuation. Signs and decimal points stay, since they carry meaning."""
    return re.sub(r"""\s|[,;:!?"'“”()]|\.(?!\d)""", "", text.casefold())


def _is_table(text: str, header: Header) -> bool:
    return header.known > 1 or (header.known == 1 and (header.delimiter == "\t" or not header.title_lines))


RULES = ReaderRules(
    detect_encoding=lambda data: ftfy.guess_bytes(data)[1],
    is_table=_is_table,
    refuses_stray_quotes=False,
    id_columns=("Text ID", "note_id", "id"),
    splitter=_find_breaks,
    same=lambda first, second: _wording(first) == _wording(second),
    twin_words=lambda text: re.findall(r"\w+", text),
    twin_may_come_first=False,
    reads_reasoning=False,
)
