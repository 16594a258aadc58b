"""What an assessor makes of notes that nobody has labelled, and how steadily it says so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from medical.game.readings import read_each
from medical.moves.fouls import says_the_same
from medical.moves.replies import read_completion
from medical.moves.rules import Rules
from medical.notes import Note, normalise
from minirl import Completion, Sample

Verdict = Literal["error", "correct", "no_such_sentence", "malformed", "cut_off", "too_long"]


@dataclass(frozen=True)
class Finding:
    id: str
    verdict: Verdict  # all but the first two mean that the note was not checked
    sentence_id: int | None = None
    sentence: str | None = None
    correction: str | None = None  # None too if the model only repeated the sentence
    confidence: float | None = None  # the share of sampled readings with this verdict and this sentence
    reply: str | None = None  # as the model wrote it


def check_notes(
    sample: Sample, notes: Sequence[Note], rules: Rules, max_new_tokens: int, readings: int
) -> list[Finding]:
    """Each verdict is the greedy one, as in an evaluation. `readings` more are sampled for its confidence."""

    def read(some: Sequence[Note], n: int, temperature: float) -> list[list[Completion]]:
        return read_each(sample, some, rules, n=n, max_new_tokens=max_new_tokens, temperature=temperature)

    findings = [
        _finding(note, group[0], rules) if group else Finding(note.id, "too_long")
        for note, group in zip(notes, read(notes, 1, 0), strict=True)
    ]
    checked = [index for index, finding in enumerate(findings) if finding.verdict in ("error", "correct")]
    if readings and checked:
        for index, group in zip(checked, read([notes[index] for index in checked], readings, 1), strict=True):
            greedy, others = findings[index], (_finding(notes[index], each, rules) for each in group)
            agreeing = sum((o.verdict, o.sentence_id) == (greedy.verdict, greedy.sentence_id) for o in others)
            findings[index] = replace(greedy, confidence=agreeing / readings)
    return findings


def _finding(note: Note, completion: Completion, rules: Rules) -> Finding:
    reply, text = read_completion(completion, rules), completion.text
    if reply is None:
        return Finding(note.id, "cut_off" if completion.finish_reason == "length" else "malformed", reply=text)
    if reply.edit is None:
        return Finding(note.id, "correct", reply=text)
    at, correction = reply.edit.sentence_id, normalise(reply.edit.text)
    if at >= len(note.sentences):
        return Finding(note.id, "no_such_sentence", at, None, correction, reply=text)
    offered = correction and not says_the_same(correction, note.sentences[at])
    return Finding(note.id, "error", at, note.sentences[at], correction if offered else None, reply=text)
