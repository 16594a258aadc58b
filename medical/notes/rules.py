"""The choices that decide which cases a file gives.

A run resumes only on the very cases that it began with. So a change to any of these is a new version of the reader,
and the earlier choice stays in that version's file.
"""

from collections.abc import Callable
from dataclasses import dataclass

from medical.notes.csv_rows import Header, is_plainly_a_table
from medical.notes.files import detect_encoding
from medical.notes.rows import ID_COLUMNS
from medical.notes.sentences import Splitter, find_breaks
from medical.notes.substance import same_substance
from medical.notes.twins import comparable_words

READER_VERSION = 2


@dataclass(frozen=True)
class ReaderRules:
    detect_encoding: Callable[[bytes], str | None] = detect_encoding
    is_table: Callable[[str, Header], bool] = is_plainly_a_table  # asked of a .txt file
    refuses_stray_quotes: bool = True
    id_columns: tuple[str, ...] = (*ID_COLUMNS, "sample_id")
    splitter: Splitter = find_breaks
    same: Callable[[str, str], bool] = same_substance
    twin_words: Callable[[str], list[str]] = comparable_words
    twin_may_come_first: bool = True
    reads_reasoning: bool = True
