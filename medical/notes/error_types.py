"""One spelling for each type of error."""

import re
import unicodedata

# Nothing in these spellings shows where one word ends.
_RUN_TOGETHER = {"causalorganism": "causal organism"}


def error_type_name(text: str) -> str:
    """Lower-case words: "causalOrganism", "causalorganism" and "Causal Organism" are all "causal organism"."""
    text = unicodedata.normalize("NFC", text)  # or an accent typed as a mark of its own would end the word
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return _RUN_TOGETHER.get("".join(words), " ".join(words))
