"""Undoing hard wrapping, while headers and the items of a list keep their own lines."""

from dataclasses import dataclass
from itertools import groupby

import regex

from medical.notes.stops import CJK, LOWER_CASE_WORD, OPENER, STOP, is_abbreviation, never_last

_MARGINS = range(30, 133)  # in columns: wider text was never wrapped
_USUAL_MARGIN = 55  # under this, lines of one length are as likely a list
_RAGGEDNESS = 10  # columns between the ends of wrapped lines
_LOOKAHEAD = 12  # lines in which a wrapped sentence must end

_LINKS = (
    "a|an|and|are|as|at|because|between|but|by|during|for|from|had|has|have|his|in|including|into|is|nor|of|on|or|"
    "per|than|that|the|their|to|via|was|were|which|who|with|without|c/o|h/o|r/o|s/p|w/"
)
_UNFINISHED = regex.compile(rf"(?r)(?:(?<!\S)(?:{_LINKS}|AND|FOR|OF|THE|TO|WITH)|[,(\uff0c、،])$")
_CONTINUATION = regex.compile(r"(?:and|but|for|of|or|to|which|with) ")
_AMOUNT = regex.compile(
    r"\d[\d.,/-]{0,12} ?(?i:[mµμnk]?g|mcg|ml|meq|mmol|i?u|units?|tab(?:let)?s?|caps?|puffs?|drops?|%)(?!\p{L})"
)
_MEDICATION = regex.compile(rf"(?:[-*•] |\d+[.)] )?(?:(?!(?:{_LINKS}) )\(?\p{{L}}[\w/()-]* ){{1,3}}{_AMOUNT.pattern}")
_BULLET = regex.compile(r"[-*+#\u2013\u2014] +\D|[-*#]\p{L}|[•·●○◦▪■□・※①-⑳]|\[[ xX]\] ")
_LIST_NUMBER = regex.compile(r"\(?(\d{1,2})(?:[.)] |[、\uff0e\uff09](?!\d))")
_LABEL = regex.compile(r"\p{Lu}[\w/&'()-]*(?: [\w/&'()-]+){0,4}:(?![\d\p{Lu}])|\p{Lo}{1,8}\uff1a|【")
_TABLE_ROW = regex.compile(r"[^\s.:](?:\t| {3,})\S|^\|.*\|$|^[-=_*~ ]{4,}$")
_HOLDS_A_STOP = regex.compile(r"""[.!?:؟।]["'”)\]]*(?:\s|$)|[。\uff01\uff1f]""")
_MID_LINE_STOP = regex.compile(r"(?:\p{L}{2}|\))\. +\p{Lu}|。.")
_CJK = regex.compile(CJK)


@dataclass(frozen=True)
class _Page:
    lines: list[str]
    full: list[bool]  # for each line: the first word of the next would not have fitted on it
    surely_wrapped: bool  # the longest line is always full, which proves nothing

    def inside_solid_prose(self) -> set[int]:
        """The later lines of each paragraph that is full throughout, and has a sentence end in mid-line."""
        inside: set[int] = set()
        for _, group in groupby(range(len(self.lines)), key=lambda at: bool(self.lines[at])):
            paragraph = list(group)
            solid = len(paragraph) > 2 and all(self.full[at] for at in paragraph[:-1])
            if solid and any(_MID_LINE_STOP.search(self.lines[at]) for at in paragraph):
                inside.update(paragraph[1:])
        return inside

    def reaches_a_stop(self, start: int) -> bool:
        """Whether the text from a line on ends as prose does. The items of a list seldom do."""
        for at in range(start, min(start + _LOOKAHEAD, len(self.lines))):
            above, line = self.lines[at - 1], self.lines[at]
            runs_on = self.full[at - 1] or LOWER_CASE_WORD.match(line) or _UNFINISHED.search(above)
            if at > start and (not runs_on or (_MEDICATION.match(above) and _MEDICATION.match(line))):
                return False
            if _HOLDS_A_STOP.search(line):
                return True
        return False


def unwrap(text: str) -> list[str]:
    """The lines as they were before wrapping. Nothing but whitespace is added or lost."""
    page = _measure(text.splitlines())
    in_prose = page.inside_solid_prose()
    joined: list[list[str]] = []
    item_number = 0
    for at, line in enumerate(page.lines):
        above = page.lines[at - 1] if at else ""
        number = _LIST_NUMBER.match(line)
        # "Her score is" can wrap before "1. She rests."
        next_item = number and int(number[1]) in (1, item_number + 1) and not _UNFINISHED.search(above)
        if at in in_prose or (above and line and not next_item and _goes_on(page, at)):
            joined[-1] += [_joint(above, line), line]
        elif line:
            joined.append([line])
            item_number = int(number[1]) if number else item_number
    return ["".join(parts) for parts in joined]


def _measure(written: list[str]) -> _Page:
    lines = [line.strip() for line in written]
    widths = [_width(line.rstrip()) for line in written]
    margin = _margin([width for width, line in zip(widths, lines, strict=True) if not _TABLE_ROW.search(line)])
    full = [False] * len(lines)
    for at, below in enumerate(lines[1:] if margin in _MARGINS else []):
        word = below[:2] if _CJK.match(below) else below.partition(" ")[0]
        would_end_at = widths[at] + 2 + _width(word)  # after two spaces at most
        full[at] = bool(word) and widths[at] < _MARGINS.stop and would_end_at > margin
    return _Page(lines, full, surely_wrapped=margin >= _USUAL_MARGIN and sum(full) > 1)


def _margin(widths: list[int]) -> int:
    """The widest column near which three lines end, so that one long line does not hide it. Else the widest of all."""
    usual = sorted((width for width in widths if _USUAL_MARGIN <= width < _MARGINS.stop), reverse=True)
    shared = (width for width, third in zip(usual, usual[2:], strict=False) if width - third <= _RAGGEDNESS)
    return next(shared, max(widths, default=0))


def _width(text: str) -> int:
    return len(text) + len(_CJK.findall(text))  # those characters take two columns


def _goes_on(page: _Page, at: int) -> bool:
    """Whether the break above a line stands for no more than a space. The surest signs come first."""
    above, line, full = page.lines[at - 1], page.lines[at], page.full[at - 1]
    last_word, first_word = above.split()[-1], line.split()[0]
    if _BULLET.match(line) or _TABLE_ROW.search(above) or _TABLE_ROW.search(line):
        return False
    if _UNFINISHED.search(above):
        return full or not _LABEL.match(line)
    if _MEDICATION.match(above) and _MEDICATION.match(line):
        return False
    if never_last(last_word, first_word) or (full and above.count("(") > above.count(")")):
        return True
    if STOP.search(above):
        may_go_on = is_abbreviation(last_word) or not above.endswith(".")
        return may_go_on and (full or bool(_CONTINUATION.match(line)))
    if _LABEL.match(line) or (OPENER.match(line) and line[0].isupper() and first_word != "A"):
        return False
    if above.endswith((":", "\uff1a")):
        return full and page.surely_wrapped and page.reaches_a_stop(at)
    if _CONTINUATION.match(line):
        return True
    if _AMOUNT.match(line) and not _AMOUNT.search(above[-12:]):  # a drug and its dose
        return full or page.reaches_a_stop(at)
    if not LOWER_CASE_WORD.match(line) and not line.startswith("("):
        return full and page.reaches_a_stop(at)
    if full:
        return page.surely_wrapped or page.reaches_a_stop(at)
    is_prose = len(above.split()) > 2 and not above.isupper() and not _MEDICATION.match(line)
    return is_prose and page.reaches_a_stop(at)


def _joint(above: str, line: str) -> str:
    """Wrapping also cuts after a hyphen, and between the characters of Chinese and Japanese."""
    in_a_word = regex.fullmatch(r"\w-", above[-2:]) and regex.match(r"(?!(?:and|or|to) )\p{L}", line)
    in_a_range = regex.search(r"(?<![\w-])\d+-$", above[-8:]) and line[0].isdigit()
    return "" if in_a_word or in_a_range or _CJK.match(above[-1]) or _CJK.match(line) else " "
