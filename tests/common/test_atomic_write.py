import pytest

from lcnn.common.atomic_write import write_atomically


def test_write_atomically_keeps_old_file_on_failure(tmp_path):
    path = tmp_path / "model.lcnn"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
