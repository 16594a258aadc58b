"""Seeded models, prompts and notes. In the tokenizers of `shapes`, a space and three letters are one token."""

import random
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.shapes import LETTERS, SHAPES, save_random_model
from benchmarks.workloads import Steps
from medical.notes import Case, Note

WRONG = "wrong"  # the word that makes a synthetic sentence an error
TINY_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}


def config_of(name: str) -> dict[str, Any]:
    return SHAPES["smollm2-135m"] | TINY_SIZES if name == "tiny" else SHAPES[name]


def save_model(name: str, folder: Path) -> Path:
    with patch.dict(SHAPES, {name: config_of(name)}):
        return save_random_model(name, folder)


def words(count: int, rng: random.Random) -> str:
    """Text of exactly `count` tokens."""
    return "".join(" " + "".join(rng.choices(LETTERS, k=3)) for _ in range(count))


def step_prompts(work: Steps) -> list[list[str]]:
    """The prompts of each step, the untimed one first."""
    rng = random.Random("prompts")
    lengths = [work.warm_up_prompt_tokens or work.prompt_tokens] + [work.prompt_tokens] * work.repeats
    return [[words(length, rng) for _ in range(work.prompts)] for length in lengths]


def sentences(count: int, sentence_words: int, rng: random.Random) -> tuple[str, ...]:
    return tuple(words(sentence_words, rng).strip() + "." for _ in range(count))


def edited(sentence: str, harmful: bool, rng: random.Random) -> str:
    """With another first word. A harmful edit is marked, so that a script can tell it as a model would."""
    return f"{WRONG if harmful else 'same'}{words(1, rng)} {sentence.partition(' ')[2]}"


def cases(count: int, sentence_words: int) -> list[Case]:
    """Labelled pairs of 8 to 16 sentences. MEDEC's notes have 12 on average."""
    rng, result = random.Random("cases"), []
    for name in map(str, range(count)):
        clean = Note(name, sentences(rng.randint(8, 16), sentence_words, rng))
        at = rng.randrange(len(clean.sentences))
        flawed = clean.replacing(at, edited(clean.sentences[at], True, rng))
        result.append(Case(name, clean, Note(f"{name}-flawed", flawed, at, clean.sentences[at], "dosage")))
    return result
