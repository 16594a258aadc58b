"""Notes, and the cases that they belong to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Numbered sentences, of which at most one is wrong. Every sentence has its whitespace normalised."""

    id: str
    sentences: tuple[str, ...]
    error_sentence_id: int | None = None
    correction: str | None = None
    error_type: str | None = None

    @property
    def has_error(self) -> bool:
        return self.error_sentence_id is not None

    def replacing(self, index: int, sentence: str) -> tuple[str, ...]:
        """The sentences, with one of them swapped."""
        return (*self.sentences[:index], sentence, *self.sentences[index + 1 :])


@dataclass(frozen=True)
class Case:
    """One patient's note in each version that the data holds."""

    id: str
    clean: Note
    flawed: Note | None = None  # differs from `clean` in exactly one sentence
    twin: Note | None = None  # MEDEC's clean row of the same case, with the key sentence moved or reworded

    @property
    def seed(self) -> Note:
        """The note that the attacker edits. The twin's style then appears under both labels."""
        return self.twin or self.clean


def normalise(text: str) -> str:
    """One space between words and none at the ends: stray whitespace would give the label away."""
    return " ".join(text.split())
