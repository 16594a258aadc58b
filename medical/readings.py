"""The assessor's turn: read each note several times, and have the judge check the corrections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from medical.fouls import says_the_same
from medical.judge import Judge, Question, ask_once
from medical.notes import Note
from medical.prompts import assessor_prompt
from medical.replies import Reply, read_completion, sampling_options
from medical.rules import Rules
from minirl import Completion, Sample


@dataclass(frozen=True)
class Reading:
    completion: Completion
    reply: Reply | None  # None if it is malformed or cut off
    right: bool  # the verdict alone: error or no error
    explained: bool | None  # of a rightly flagged error: the sentence and the correction are right. None on a tie
    rulings: Mapping[str, float | None]  # the judge's on the correction, if it was asked


def play_readings(notes: Sequence[Note], sample: Sample, judge: Judge, rules: Rules) -> list[list[Reading]]:
    """A group of readings for each note. It is empty if the note is too long to be shown."""
    prompts = [assessor_prompt(note.sentences, rules.reasoning) for note in notes]
    options: dict[str, Any] = sampling_options(rules) | ({"frozen": True} if rules.no_assessor_turn else {})
    groups = sample(prompts, n=rules.group_size, **options) if prompts else []
    replies = [[read_completion(completion, rules) for completion in group] for group in groups]
    questions = [[_question(note, reply) for reply in group] for note, group in zip(notes, replies, strict=True)]
    answers = ask_once(judge, (question for group in questions for question in group if question))

    def reading(note: Note, completion: Completion, reply: Reply | None, question: Question | None) -> Reading:
        right = reply is not None and (reply.edit is not None) == note.has_error
        if question is None:
            return Reading(completion, reply, right, False if right and note.has_error else None, {})
        p = answers[question]
        explained = None if p is None else p >= rules.correction_threshold
        return Reading(completion, reply, right, explained, {"correction": p})

    return [
        [reading(note, *parts) for parts in zip(*columns, strict=True)]
        for note, *columns in zip(notes, groups, replies, questions, strict=True)
    ]


def _question(note: Note, reply: Reply | None) -> Question | None:
    """Only a correction of the right sentence that is no copy of it goes to the judge."""
    edit = reply.edit if reply else None
    if edit is None or edit.sentence_id != note.error_sentence_id or note.correction is None:
        return None
    copied = says_the_same(edit.text, note.sentences[edit.sentence_id])
    return None if copied else Question("correction", note.correction, edit.text)
