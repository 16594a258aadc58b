# ruff: noqa: RUF001
import pytest

from medical.notes import read_notes
from minirl import InputError

RUSSIAN = "Пациент поступил с болью. Назначен аспирин."


@pytest.mark.parametrize(
    ("text", "encoding", "name"),
    [
        ("Temp 38.9 °C. Digoxin 125 µg is given. He is “stable” – no dyspnée.\rNext line.\r", "cp1252", "Windows-1252"),
        (RUSSIAN, "cp1251", "Windows-1251"),
        ("患者因胸痛入院，既往有高血压病史。", "gbk", "GB18030"),
        ("Temp 38.9 °C.", "utf-16", "UTF-16"),
    ],
    ids=range(4),
)
def test_any_encoding_but_utf_8_is_read_and_named(read, text, encoding, name):
    file = read(text.encode(encoding), "note.txt")
    assert (" ".join(file.notes[0].sentences).split(), file.remarks) == (text.split(), (f"read as {name}",))


@pytest.mark.parametrize(
    "text", ["Temp 38.9 °C.", "Give 125 µg.", "Give ½ tablet.", "WBC 5 × 10³/µL", "He is naïve to opioids…"], ids=ascii
)
def test_a_short_note_in_windows_1252_reads_rightly(read, text):
    sentences = ("She came to the clinic today.", text)
    assert read(" ".join(sentences).encode("cp1252"), "note.txt").notes[0].sentences == sentences


def test_a_sign_at_the_end_of_a_long_file_decides_its_encoding(read):
    text = "text,scan\n" + f"Well.,{'x' * 1000}\n" * 300 + "It is 38 °C.,x\n"
    assert read(text.encode("cp1252")).notes[-1].sentences == ("It is 38 °C.",)


@pytest.mark.parametrize("data", [b"Well.", RUSSIAN.encode(), RUSSIAN.encode("utf-8-sig")], ids=range(3))
def test_utf_8_goes_without_saying(read, data):
    assert read(data, "note.txt").remarks == ()


def test_a_named_encoding_overrides_detection(read):
    file = read(RUSSIAN.encode("cp866"), "note.txt", encoding="cp866")
    assert (" ".join(file.notes[0].sentences), file.remarks) == (RUSSIAN, ("read as cp866",))


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", "line 2: not utf-8 text.*--encoding"), ("klingon", "not an encoding"), ("hex", "not an encoding")],
)
def test_a_wrong_encoding_is_explained(read, encoding, message):
    with pytest.raises(InputError, match=message):
        read(b"Well.\nIt is 38 \xb0C.", "note.txt", encoding=encoding)


def test_a_folder_names_the_files_of_each_encoding(tmp_path):
    for name, encoding in {"a": "cp1251", "b": "utf-8", "c": "cp1251"}.items():
        (tmp_path / f"{name}.txt").write_bytes(RUSSIAN.encode(encoding))
    file = read_notes(tmp_path)
    assert {" ".join(note.sentences) for note in file.notes} == {RUSSIAN}
    assert file.remarks == ("read as Windows-1251 (a.txt, c.txt)",)
