import pytest

from medical.notes import read_notes
from minirl import InputError
from tests.medical.notes.files import LONE, PAIR, as_csv, as_jsonl, flawed_row


def test_a_missing_file_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read_notes(tmp_path / "gone.csv")
    with pytest.raises(InputError, match=r"is a folder with no .txt files"):
        read_notes(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no notes"),
        (as_csv([]), "holds no notes"),
        (b"PK\x03\x04\x00\x00", "is not a text file"),
        ("name,story\nAda,Well.\n", r"unknown columns \(name, story\).*error_note"),
        ("kind,story\ntext,Well.\nscan,Ill.\n", r"unknown columns \(kind, story\)"),
        ('[\n{"text": "Well."},\n{"text": "Ill."}\n', "line 4: not valid JSON"),
        ("Sentences,Error Flag\n0 Well.,0\n", 'lacks "Error Sentence ID", "Corrected Sentence"'),
        (as_jsonl([{"clean_note": "Well."}]), 'line 1: lacks "error_note"'),
        ("Sentences,Error Flag,error_flag\n", "row 1: columns 2 and 3 have the same name"),
        (as_csv([LONE]) + 'd,"cut short', "row 3: not valid CSV"),
        (as_csv([LONE | {"more": "x"}]), "row 2: 10 cells under 9 columns"),
        (as_csv([LONE, flawed_row()])[:-15], "row 3: .*cut short"),
        (as_jsonl([PAIR]) + "\n{oops\n", "line 3: not valid JSON"),
        (as_jsonl([PAIR, [PAIR]]), "line 2: not a JSON object"),
        (as_jsonl([PAIR, {"note": "Well."}]), "line 2: unknown columns"),
        (as_jsonl([PAIR | {"clean_note": ["Well."]}]), 'line 1: "clean_note" is a JSON list'),
        (as_jsonl([PAIR | {"clean_note": ""}]), "no usable case: skipped 1 with an empty note"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_gets_a_message_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=f"notes.*{message}"):
        read(content, "notes")
