"""A run that began with version 1 of the reader resumes only if it gets the same cases, field for field."""

import dataclasses
import hashlib
import json

import pytest

from medical.notes import read_notes
from minirl import InputError
from tests.shared import MEDEC_PAIRS, MEDEC_VALIDATION, needs_shared

TWO_PATIENTS = [{"text": "He is well.", "sample_id": "a"}, {"text": "She is ill.", "sample_id": "b"}]
LABELS = "Text ID,Sentences,Error Flag,Error Sentence ID,Corrected Sentence,Reasoning Type\n"
# Each rests on a rule that differs in version 2.
FILES = {
    "wrapped.txt": "There is no sign of\nPulmonary embolism.\nTakes:\naspirin 81 mg\nwarfarin 5 mg",
    "short.txt": "BSA 1.8 m².".encode("cp1252"),
    "titled.txt": "Ward 4\nid\ttext\n1\tWell.\n2\tIll.\n",
    "quoted.tsv": 'id\ttext\n1\t"Takes:\n1\taspirin\n2\twarfarin"\n',
    "ids.json": json.dumps(TWO_PATIENTS),
    "pairs.csv": "error_note,clean_note\nGive 5 MU.,Give 5 mU.\nIt is boiled.,It is iced.\n",
    "twins.csv": LABELS
    + "a,0 右手食指红肿疼痛一周需热敷。,1,0,右手食指红肿疼痛一周需切开。,x\nb,0 右手食指红肿疼痛一周应切开。,0,,,x\n",
    "twin first.csv": LABELS
    + "a,0 His cut thumb is now sutured.,0,,,x\nb,0 It is boiled.,1,0,His cut thumb is now sutured up.,x\n",
}
# By commit 616b463. Never make these again.
DIGESTS = {
    "wrapped.txt": "1397e70c29a235b7",
    "short.txt": "c916c7b0cad49d4c",
    "titled.txt": "df273c1029a865f2",
    "quoted.tsv": "0fe021d438f2bc28",
    "ids.json": "7c7f91bc541d17da",
    "pairs.csv": "7f636c42844cd391",
    "twins.csv": "c3cbb380c748f51f",
    "twin first.csv": "fcdfd66d21e79274",
}


def digest(file):
    return hashlib.sha256(json.dumps([dataclasses.asdict(case) for case in file.cases]).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", FILES)
def test_version_1_gives_the_cases_that_it_always_gave(read, name):
    assert digest(read(FILES[name], name, reader_version=1)) == DIGESTS[name]


@needs_shared
@pytest.mark.parametrize(
    ("path", "version", "expected"),
    [
        (MEDEC_PAIRS, 1, "4edc564391b6baed"),
        (MEDEC_VALIDATION, 1, "367c80ad0749cacb"),
        (MEDEC_VALIDATION, 2, "367c80ad0749cacb"),
    ],
)
def test_medec_gives_the_cases_that_it_always_gave(path, version, expected):
    assert digest(read_notes(path, reader_version=version)) == expected


def test_a_version_from_the_future_is_refused(read):
    with pytest.raises(InputError, match="version 99 of the reader"):
        read("Well.", "note.txt", reader_version=99)
