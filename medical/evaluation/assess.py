"""An assessor's answers on a set of notes."""

from collections.abc import Sequence

from medical.evaluation.scorer import Prediction
from medical.game.readings import read_each
from medical.moves.replies import read_completion, was_aided
from medical.moves.rules import Rules
from medical.notes import Note, normalise
from minirl import Completion, Sample


def assess(sample: Sample, notes: Sequence[Note], rules: Rules, max_new_tokens: int) -> list[Prediction]:
    """Greedy, in the game's own prompt. A note that is too long to be read counts as a malformed reply."""
    groups = read_each(sample, notes, rules, n=1, max_new_tokens=max_new_tokens, temperature=0)
    return [
        prediction_of(group[0], rules, note) if group else Prediction(None)
        for note, group in zip(notes, groups, strict=True)
    ]


def prediction_of(completion: Completion, rules: Rules, note: Note | None = None) -> Prediction:
    """A reply that names no sentence of the `note` has found nothing in it, and counts as malformed."""
    reply = read_completion(completion, rules)
    if reply is None or (reply.edit and note and reply.edit.sentence_id >= len(note.sentences)):
        return Prediction(None)
    aided = was_aided(completion, rules)
    if reply.edit is None:
        return Prediction(False, aided=aided)
    return Prediction(True, reply.edit.sentence_id, normalise(reply.edit.text), aided)
