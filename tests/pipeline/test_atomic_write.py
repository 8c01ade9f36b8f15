import os

import pytest

from ranvier.pipeline.base.files import atomic_write, draft_of


def test_a_file_changes_whole_or_not_at_all(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
    draft_of(path).write_bytes(b"what a killed run left")
    with atomic_write(path) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"new")


@pytest.mark.parametrize("sync", [True, False])
def test_the_content_is_synced_before_it_takes_the_name(tmp_path, monkeypatch, sync):
    path, seen = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(draft_of(path).read_bytes()))
    with atomic_write(path, sync=sync) as file:
        file.write(b"new")
    assert seen == [b"new"] * sync


def test_reserved_room_is_written_over_and_outlives_a_failure(tmp_path):
    path = tmp_path / "a"
    draft_of(path).write_bytes(bytes(100))
    with pytest.raises(OSError, match="full"), atomic_write(path, reserved=True):
        raise OSError("full")
    with atomic_write(path, reserved=True) as file:
        assert draft_of(path).stat().st_size == 100
        file.write(b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"new")
