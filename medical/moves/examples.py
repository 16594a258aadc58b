"""Supervised examples for both roles, in the game's own prompts. They teach the form of a move and the labels."""

import random
from collections.abc import Sequence
from os.path import commonprefix

from medical.moves.fouls import foul
from medical.moves.harmless import harmless_edits
from medical.moves.prompts import assessor_prompt, attacker_prompt, literal
from medical.moves.replies import THINK, Edit, Reply, write_reply
from medical.moves.rules import Rules
from medical.notes import Case, Note
from minirl import Example, Message


def harmless_edit(note: Note, rng: random.Random, preferred: int | None = None) -> Edit | None:
    """A rule-made edit that the game allows, of the `preferred` sentence if it has one."""
    edits = [Edit(at, literal(text)) for at, sentence in enumerate(note.sentences) for text in harmless_edits(sentence)]
    edits = [edit for edit in edits if not foul(note.sentences, edit)]
    edits = [edit for edit in edits if edit.sentence_id == preferred] or edits
    return rng.choice(edits) if edits else None


def build_examples(cases: Sequence[Case], rules: Rules) -> list[Example]:
    """For each labelled case: its two notes assessed, its error planted, and a harmless edit. They train together.

    Both kinds of attack go for the same sentence where they can, or the place of an edit would give its kind away.
    """
    examples = []
    for case in cases:
        flawed, clean, rng = case.flawed, case.clean, random.Random(case.id)
        if flawed is None or (at := flawed.error_sentence_id) is None:
            continue
        wrong, true = literal(flawed.sentences[at]), literal(clean.sentences[at])
        moves: list[tuple[list[Message], Reply]] = [
            (assessor_prompt(flawed.sentences, rules.reasoning), Reply(f"{_own(wrong, true)}: wrong.", Edit(at, true))),
            (assessor_prompt(clean.sentences, rules.reasoning), Reply(f"{_own(true, wrong)}: fine.", None)),
        ]
        error_type = flawed.error_type or rng.choice(rules.error_types)
        for kind, edit in (
            (error_type, Edit(at, wrong)),
            (None, harmless_edit(clean, rng, at)),
        ):
            if edit and not foul(clean.sentences, edit):
                reply = Reply(f"Sentence {edit.sentence_id} will do.", edit)
                moves.append((attacker_prompt(clean.sentences, kind, rules.reasoning), reply))
        prefill = THINK if rules.reasoning else ""
        examples += [Example(prompt, write_reply(reply, rules.reasoning), prefill, case.id) for prompt, reply in moves]
    return examples


def _own(sentence: str, other: str) -> str:
    """The words in which it differs. A small model learns a verdict far sooner right after it has quoted them."""
    words, others = sentence.split(), other.split()
    start, end = len(commonprefix([words, others])), len(commonprefix([words[::-1], others[::-1]]))  # noqa: RUF071
    return " ".join(words[start : len(words) - end] or words).rstrip(".")
