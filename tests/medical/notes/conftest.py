import pytest

from medical.notes import read_notes


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name, and read the file."""

    def save_and_read(content, name="notes.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_notes(path, **options)

    return save_and_read
