import os
from unittest import mock

import pytest

from input_pipeline.utils.cache import get_or_create_entry_path, read_or_create_entry

CONTENT = b"compiled program"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DAFT_CACHE", str(tmp_path))
    return tmp_path


def load_as_bytes(create_fn):
    return read_or_create_entry("tests", "key", create_fn)


def load_as_path(create_fn):
    entry_path = get_or_create_entry_path(
        "tests", "key", lambda path: path.write_bytes(create_fn())
    )
    return entry_path.read_bytes()


@pytest.mark.parametrize("load_fn", [load_as_bytes, load_as_path])
@pytest.mark.parametrize("filename", ["key", "key.checksum"])
@pytest.mark.parametrize(
    "corrupt_fn",
    [
        pytest.param(lambda path: path.write_bytes(b"?" + path.read_bytes()[1:]), id="changed"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-1]), id="truncated"),
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: path.unlink(), id="deleted"),
    ],
)
def test_entry_when_corrupt_is_recreated_once(cache_directory, load_fn, filename, corrupt_fn):
    create_fn = mock.Mock(return_value=CONTENT)
    assert load_fn(create_fn) == load_fn(create_fn) == CONTENT
    assert create_fn.call_count == 1
    corrupt_fn(cache_directory / "tests" / filename)
    assert load_fn(create_fn) == load_fn(create_fn) == CONTENT
    assert create_fn.call_count == 2


@pytest.mark.parametrize("load_fn", [load_as_bytes, load_as_path])
def test_entry_with_unwritable_cache_is_still_returned(monkeypatch, load_fn):
    monkeypatch.setenv("DAFT_CACHE", os.devnull)
    assert load_fn(lambda: CONTENT) == CONTENT


posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@posix_only
@pytest.mark.parametrize(
    ("relative_path", "mode", "expected_call_count"),
    [
        (".", 0o775, 1),
        (".", 0o1777, 1),
        (".", 0o777, 3),
        ("tests", 0o1777, 3),
        ("tests", 0o770, 3),
        ("tests/key", 0o666, 2),
        ("tests/key.checksum", 0o660, 2),
    ],
)
def test_entry_that_others_can_write_is_not_read(
    cache_directory, relative_path, mode, expected_call_count
):
    create_fn = mock.Mock(return_value=CONTENT)
    load_as_bytes(create_fn)
    (cache_directory / relative_path).chmod(mode)
    assert load_as_bytes(create_fn) == load_as_bytes(create_fn) == CONTENT
    assert create_fn.call_count == expected_call_count


@posix_only
def test_entry_of_another_user_is_not_read(monkeypatch):
    load_as_bytes(lambda: b"another user's program")
    monkeypatch.setattr(os, "geteuid", mock.Mock(return_value=os.geteuid() + 1))
    assert load_as_bytes(lambda: CONTENT) == CONTENT


@posix_only
def test_entry_written_with_group_writable_umask_is_reused():
    previous_umask = os.umask(0o002)
    try:
        load_as_bytes(lambda: CONTENT)
    finally:
        os.umask(previous_umask)
    assert load_as_bytes(lambda: b"recreated") == CONTENT
