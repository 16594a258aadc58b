"""The columns that the readers know, and `--columns`, which maps a user's names to them."""

import re
from dataclasses import replace

from medical.notes import medec, pairs, reasoning
from medical.notes.rows import ID_COLUMNS, Row, column_key
from minirl import InputError

_EXAMPLE = "as in --columns text=Body,id=MRN"
# Each name, and its other spellings.
_NAMES = {
    "id": ID_COLUMNS,
    "text": (),
    "error_note": pairs.FLAWED,
    "clean_note": pairs.CLEAN,
    "error_type": (),
    "game_category": (),
    "error_sentence": (),
    **dict.fromkeys(reasoning.COLUMNS, ()),
    "corrected_sentence": ("correction",),
    **{name.lower().replace(" ", "_"): () for name in medec.COLUMNS if name != "Corrected Sentence"},
}
_SPELLINGS = {name: {column_key(each) for each in (name, *others)} for name, others in _NAMES.items()}

KNOWN_KEYS = frozenset().union(*_SPELLINGS.values())


def parse_columns(option: str | None) -> dict[str, str]:
    """Our name -> the file's."""
    mapping: dict[str, str] = {}
    for part in re.split(r",(?=[^,]*=)", option) if option else []:  # a column's name can hold a comma
        ours, _, theirs = (side.strip() for side in part.partition("="))
        if not column_key(theirs):
            raise InputError(f"--columns: {part!r} is not NAME=YOURS. Give both, {_EXAMPLE}.")
        name = next((name for name, keys in _SPELLINGS.items() if column_key(ours) in keys), None)
        if name is None:
            raise InputError(f"--columns: {ours!r} is not one of {', '.join(_NAMES)}. Your name goes last, {_EXAMPLE}.")
        if name in mapping:
            raise InputError(f"--columns: {name} is given twice. Keep one.")
        mapping[name] = theirs
    return mapping


def rename(rows: list[Row], mapping: dict[str, str]) -> list[Row]:
    whole = [row for row in rows if not row.fault]
    for theirs in mapping.values():
        if whole and not any(row.has(theirs) for row in whole):
            raise InputError(
                f'{whole[0].path} has no column "{theirs}". Give --columns one of: {", ".join(whole[0].cells)[:200]}.'
            )
    # A mapped column takes the place of every spelling of its new name.
    gone = {key for name, theirs in mapping.items() for key in (*_SPELLINGS[name], column_key(theirs))}
    sources = {key: theirs for name, theirs in mapping.items() for key in sorted(_SPELLINGS[name])}
    return [
        replace(
            row,
            cells={key: cell for key, cell in row.cells.items() if key not in gone}
            | {key: row.value(theirs) for key, theirs in sources.items() if row.has(theirs)},
        )
        for row in rows
    ]
