"""A toy formulary. It is model-written and not for clinical use: real doses depend on the patient."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Drug:
    name: str
    condition: str
    dose: int  # in mg, as the synthetic notes give it
    lowest: int  # the range that this formulary allows
    highest: int
    frequency: str


HEART_DRUGS = (
    Drug("lisinopril", "hypertension", 10, 5, 40, "daily"),
    Drug("atorvastatin", "high cholesterol", 20, 10, 80, "daily"),
    Drug("amlodipine", "angina", 5, 5, 10, "daily"),
    Drug("enalapril", "heart failure", 10, 5, 20, "twice daily"),
)
FORMULARY = (
    *HEART_DRUGS,
    Drug("metformin", "diabetes", 500, 500, 1000, "twice daily"),
    Drug("amoxicillin", "strep throat", 500, 500, 1000, "twice daily"),
    Drug("naproxen", "back pain", 250, 250, 500, "twice daily"),
    Drug("ibuprofen", "a sprain", 400, 200, 800, "twice daily"),
    Drug("pantoprazole", "acid reflux", 40, 20, 80, "daily"),
    Drug("allopurinol", "gout", 300, 100, 600, "daily"),
)
