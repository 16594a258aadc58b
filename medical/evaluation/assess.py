"""An assessor's answers on a set of notes."""

from collections.abc import Sequence

from medical.evaluation.scorer import Prediction
from medical.moves.prompts import assessor_prompt
from medical.moves.replies import read_completion, sampling_options
from medical.moves.rules import Rules
from medical.notes import Note, normalise
from minirl import Completion, Sample


def assess(sample: Sample, notes: Sequence[Note], rules: Rules, max_new_tokens: int) -> list[Prediction]:
    """Greedy, in the game's own prompt. A note that is too long to be read counts as a malformed reply."""
    prompts = [assessor_prompt(note.sentences, rules.reasoning) for note in notes]
    groups = sample(prompts, n=1, max_new_tokens=max_new_tokens, temperature=0, **sampling_options(rules))
    return [prediction_of(group[0], rules) if group else Prediction(None) for group in groups]


def prediction_of(completion: Completion, rules: Rules) -> Prediction:
    reply = read_completion(completion, rules)
    if reply is None or reply.edit is None:
        return Prediction(None if reply is None else False)
    return Prediction(True, reply.edit.sentence_id, normalise(reply.edit.text))
