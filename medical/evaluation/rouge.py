"""ROUGE-1 as MEDIQA-CORR 2024 computes it, with version 1.0.1 of the `rouge` package."""


def rouge1(candidate: str, reference: str) -> float:
    """The F-score of two sets of words, case included. It is 0 for a text with no words, where the package raises."""
    found, wanted = _words(candidate), _words(reference)
    shared = len(found & wanted)
    if not shared:
        return 0.0
    precision, recall = shared / len(found), shared / len(wanted)
    return 2 * precision * recall / (precision + recall + 1e-8)


def _words(text: str) -> set[str]:
    # The package cuts at every full stop, and counts a piece that is only whitespace as one empty word.
    return {word for piece in text.split(".") if piece for word in piece.split() or [""]}
