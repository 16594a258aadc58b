"""What is true in the clinic, and how it is written. All of it is model-written, and none of it is for clinical use."""

import random
from collections.abc import Mapping
from itertools import product

Chart = Mapping[str, str]  # each topic's value: what a note says, whatever its wording

# A note has one sentence on each topic, in this order. A sentence is an opening and one of a value's names.
OPENINGS = {
    "organism": ("The culture grows", "Microbiology has reported", "Lab work identifies"),
    "contraindication": ("Past history includes", "Also known for", "Earlier records mention"),
    "drug": ("Treatment begins with", "She was prescribed", "Our chosen antibiotic is"),
    "dose": ("Each dose is", "One tablet holds", "Strength ordered comes to"),
    "frequency": ("It is taken", "Give this medicine", "Nurses will administer it"),
}
KINDS = tuple(OPENINGS)  # of error: one for each topic

# The clinic treats bacterial infections with tablets. These values are sound, and each has a second name.
SOUND = {
    "organism": {
        "pneumococcus": "S. pneumoniae",
        "Escherichia": "E. coli",
        "Staphylococcus": "S. aureus",
        "Haemophilus": "H. influenzae",
    },
    "contraindication": {
        "hypertension": "HTN",
        "reflux": "GERD",
        "eczema": "atopic dermatitis",
        "myopia": "short sight",
    },
    "drug": {"amoxicillin": "Amoxil", "azithromycin": "Zithromax", "cephalexin": "Keflex", "ciprofloxacin": "Cipro"},
    "dose": {f"{mg} mg": f"{mg / 1000:g} g" for mg in (250, 500, 750, 1000)},
    "frequency": {
        "once daily": "every 24 hours",
        "twice daily": "every 12 hours",
        "three times daily": "every 8 hours",
        "four times daily": "every 6 hours",
    },
}
WRONG = {
    "organism": ("Candida", "Aspergillus", "Plasmodium", "rotavirus"),
    "contraindication": ("dysphagia", "ileus", "intractable vomiting", "refusal of antibiotics"),
    "drug": ("warfarin", "furosemide", "digoxin", "sertraline"),
    "dose": ("5 mg", "25 mg", "5000 mg", "7500 mg"),
    "frequency": ("hourly", "every 2 hours", "weekly", "monthly"),
}

VALUES = {topic: (*SOUND[topic], *WRONG[topic]) for topic in KINDS}
NAMES = {(topic, value): (value, other) for topic in KINDS for value, other in SOUND[topic].items()} | {
    (topic, value): (value,) for topic in KINDS for value in WRONG[topic]
}
WORDINGS = {
    (topic, value): tuple(f"{opening} {name}." for opening, name in product(OPENINGS[topic], names))
    for (topic, value), names in NAMES.items()
}
MEANINGS = {sentence: meaning for meaning, sentences in WORDINGS.items() for sentence in sentences}


def write(chart: Chart, rng: random.Random) -> tuple[str, ...]:
    return tuple(rng.choice(WORDINGS[topic, chart[topic]]) for topic in KINDS)
