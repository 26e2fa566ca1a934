import pytest

from memstore import InvalidInput, NotFound, Unavailable
from memstore.storage.text_files import read_text

TEXT = ".\0Grüße, 世界 🙂\r\nnext\n"


@pytest.mark.parametrize(
    "content", [TEXT.encode(), *(f"\ufeff{TEXT}".encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be"))]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    assert read_text(tmp_path / "notes") == TEXT


def test_each_fault_names_the_file(tmp_path):
    (tmp_path / "old").write_bytes("Grüße".encode("cp1252"))
    with pytest.raises(InvalidInput, match="old is not UTF-8 text"):
        read_text(tmp_path / "old")
    with pytest.raises(NotFound, match="absent"):
        read_text(tmp_path / "absent")
    with pytest.raises(Unavailable, match=tmp_path.name):
        read_text(tmp_path)
    assert read_text(tmp_path / "absent", missing_ok=True) == ""
