"""Whether two sentences differ in substance, or only in how they are typed."""

import unicodedata
from functools import cache, lru_cache

import regex
from confusable_homoglyphs import confusables  # type: ignore[import-untyped]

_INVISIBLE = regex.compile(r"(?!\s)[\p{Default_Ignorable_Code_Point}\p{C}\N{BRAILLE PATTERN BLANK}]")
_LATIN_ACCENTS = regex.compile(r"(?<=[\p{Latin}\d\s\p{P}])\p{M}+")  # in other scripts a mark makes another letter
_THOUSANDS = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")

# A change of case makes each of these another unit, or another thing: milli or mega, molar or metres, gauge or grams.
_UNITS = r"M(?:I?U|i?u|Bq|Hz|Eq|Gy|Sv|Ci)|[mnuμ]M|Mg|(?<=\d ?)[MG]|Hb[SCE]|(?<=(?i:anti)-)[CEKS]"
_ABBREVIATIONS = "AIDS|ALL|CA|CAP|CO|HIT|MEN|MS|PET|PH|PT|SAD|TEN|US"
_CASED_AMONG_CAPITALS = regex.compile(rf"(?<!\p{{Latin}})({_UNITS})(?!\p{{Latin}})")
_CASED = regex.compile(rf"(?<!\p{{Latin}})({_UNITS}|{_ABBREVIATIONS})(?!\p{{Latin}})")

_MEANINGFUL = regex.compile(
    r"""
    [\p{L}\p{M}\p{N}\p{S}%‰]
    | (?<!\p{L})\.(?=\d)                      # 2.5 and .5
    | (?<=\d)[/:](?=\d)                       # 120/80 and 1:10
    | (?<!\p{L})-(?=\.?\d)                    # 1-2 and -3
    | (?<=[\w(])-(?![\w ])                    # Rh-, and (-)
    | (?<=\d)['"](?!\p{L})                    # feet and inches
    | (?<=\d)[ ](?=\d)                        # two numbers are not one
    | (?<=\ba)[ ](?=typical|febrile|sym[pm])  # "a typical" is not "atypical"
    """,
    regex.VERBOSE,
)


def same_substance(first: str, second: str) -> bool:
    """Whether the texts differ at most in case, spacing, punctuation, accents, or characters that cannot be told apart.

    Case and punctuation count where they carry a value: "mU" is not "MU", and "2,5 mg" is not "25 mg".
    """
    if first == second:
        return True
    first, second = as_seen(first), as_seen(second)
    all_capitals = first.isupper() or second.isupper()  # then capitals do not mark an abbreviation
    cased = _CASED_AMONG_CAPITALS if all_capitals else _CASED
    return _substance(first, cased) == _substance(second, cased)


def as_seen(text: str) -> str:
    """One spelling for all that looks alike."""
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", text)
        text = regex.sub("[˚º]", "°", text)
        # Unicode's plain forms would make 109 of 10⁹, and 11/2 of 1½.
        text = regex.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])", "^", text)
        text = regex.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
        text = "".join(map(_latin_twin, unicodedata.normalize("NFKD", text)))
        text = _LATIN_ACCENTS.sub("", text)
        text = regex.sub(r"\p{Dash}", "-", text).replace("\N{FRACTION SLASH}", "/")
        text = regex.sub("[\u201d\u2033]|\u2032\u2032", '"', text)
        text = regex.sub("[\u2019\u2032]", "'", text)
    return " ".join(text.split())


@cache
def _latin_twin(character: str) -> str:
    """The ASCII letter that a letter of another alphabet looks like, if there is one."""
    if character.isascii() or not character.isalpha():
        return character
    # A Cyrillic letter follows its capital, so that a change of case stays one. Greek cannot: μ is not m.
    forms = character + character.swapcase() if regex.match(r"\p{Cyrillic}", character) else character
    for form in forms:
        for found in confusables.is_confusable(form, greedy=True) or ():
            for twin in (glyph["c"] for glyph in found["homoglyphs"]):
                if regex.fullmatch("[A-Za-z]", twin):
                    twin = "I" if twin == "l" and form.isupper() else twin  # Unicode files every upright bar under l
                    return twin if form == character else twin.swapcase()
    return character


@lru_cache(maxsize=4096)  # a step compares each sentence with many edits
def _substance(text: str, cased: regex.Pattern[str]) -> str:
    text = _one_way_with_numbers(text)
    text = regex.sub(r"(?<=\b(?:Rh|[A-Z]+\d*))- ", "-, ", text)  # the minus of "HER2- tumour" is no hyphen
    pieces = cased.split(text)  # every second piece keeps its case
    text = "".join(piece if at % 2 else piece.casefold() for at, piece in enumerate(pieces))
    return "".join(_MEANINGFUL.findall(text))


def _one_way_with_numbers(text: str) -> str:
    text = _THOUSANDS.sub(lambda number: regex.sub(r"\D", "", number[0]), text)
    text = regex.sub(r"(?<=\d),(?=\d)", ".", text)
    text = regex.sub(r"(?<=\d) ?([-/:]) ?(?=\d)", r"\1", text)
    return regex.sub(r"(?<=\d)[,;.]? \(?(?=\d)", " ", text)
