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


FORMULARY = (
    Drug("lisinopril", "hypertension", 10, 5, 40, "daily"),
    Drug("metformin", "diabetes", 500, 500, 1000, "twice daily"),
    Drug("amlodipine", "angina", 5, 5, 10, "daily"),
    Drug("allopurinol", "gout", 300, 100, 600, "daily"),
    Drug("atorvastatin", "high cholesterol", 20, 10, 80, "daily"),
    Drug("pantoprazole", "acid reflux", 40, 20, 80, "daily"),
    Drug("aspirin", "heart disease", 75, 75, 325, "daily"),
    Drug("meloxicam", "arthritis", 15, 8, 15, "daily"),
    Drug("duloxetine", "depression", 60, 30, 120, "daily"),
    Drug("losartan", "kidney disease", 25, 25, 100, "daily"),
)
