"""The on-disk cache of compiled programs and prepared datasets.

An entry is a file or a flat directory, with a sibling `NAME.checksum` file that is written last.
An entry that does not match its checksum file, whether corrupt or incomplete, is a cache miss and
is overwritten. Several processes and hosts can therefore share the cache.

Entries that are read into memory include machine code, so they must be private: owned by the
current user, and writable by no one else.
"""

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from platformdirs import user_cache_path

logger = logging.getLogger(__name__)

READ_BLOCK_BYTES = 2**20


def get_cache_directory(namespace: str) -> Path | None:
    """Return a subdirectory of `DAFT_CACHE` or the user's cache, or None if it is not writable."""
    directory = Path(os.environ.get("DAFT_CACHE") or user_cache_path("daft-jax")) / namespace
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return None
    return directory


def get_private_directory(namespace: str) -> Path | None:
    """Return `get_cache_directory(namespace)`, or None if another user could change its files."""
    directory = get_cache_directory(namespace)
    if directory and not is_private_directory(directory.resolve()):
        warn_of_shared_cache(directory.parent)
        return None
    return directory


def is_private_directory(directory: Path) -> bool:
    """Return whether `directory` is private, and no ancestor lets every user replace it."""
    if sys.platform == "win32":  # modes mean nothing, but a user's profile is private by default
        return directory.is_relative_to(Path.home().resolve())
    # An ancestor may be group-writable, because many systems give each user a group and umask 002.
    # `read_private_file` detects a directory that another user substitutes after this check.
    return is_private(directory.stat()) and not any(
        ancestor.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH
        for ancestor in directory.parents
    )


def is_private(status: os.stat_result) -> bool:
    """Return whether a file belongs to the current user, and no one else can write it."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def warn_of_shared_cache(cache_directory: Path) -> None:
    logger.warning(
        "other users may be able to write to the cache %s, so compiled code is not loaded from it "
        "and each run starts slowly; set DAFT_CACHE to a new directory in your home directory",
        cache_directory,
    )


def read_entry(namespace: str, key: str) -> bytes | None:
    """Return the content of an entry, or None if it is missing, corrupt or not private."""
    directory = get_private_directory(namespace)
    return read_verified_file(directory / key) if directory else None


def write_entry(namespace: str, key: str, content: bytes) -> None:
    """Store `content` as an entry, if the cache is writable and private."""
    if directory := get_private_directory(namespace):
        write_verified_file(directory / key, content)


def read_or_create_entry(namespace: str, key: str, create_fn: Callable[[], bytes]) -> bytes:
    """Return the content of an entry. On a cache miss, store and return `create_fn()`."""
    if (content := read_entry(namespace, key)) is None:
        write_entry(namespace, key, content := create_fn())
    return content


def get_or_create_entry_path(namespace: str, key: str, write_fn: Callable[[Path], object]) -> Path:
    """Return the path of a verified entry that is too large to hold in memory.

    On a cache miss, `write_fn(path)` creates the file or directory while other processes wait.
    If the cache is not writable, the entry is in a temporary directory until the process exits.
    """
    from filelock import FileLock

    if not (directory := get_cache_directory(namespace)):
        directory = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    path = directory / key
    checksum_path = get_checksum_path(path)
    with FileLock(directory / f"{key}.lock"):
        if checksum_path.exists():
            if checksum_path.read_bytes() == compute_checksum(path):
                return path
            logger.info("cache entry %s is damaged; rebuilding it", path)
            checksum_path.unlink()
        remove_entry(path)
        try:
            write_fn(path)
            checksum_path.write_bytes(compute_checksum(path))
        except BaseException:
            remove_entry(path)
            raise
    return path


def read_verified_file(path: Path) -> bytes | None:
    """Return the content of the entry at `path`, or None unless it matches its checksum file."""
    with contextlib.suppress(OSError):
        expected, content = read_private_file(get_checksum_path(path)), read_private_file(path)
        if format_checksum_line(path.name, [content]) == expected:
            return content
    return None


def write_verified_file(path: Path, content: bytes) -> None:
    """Write an entry and its checksum file. An `OSError` only causes a later cache miss."""
    with contextlib.suppress(OSError):
        write_private_file(path, content)
        write_private_file(get_checksum_path(path), format_checksum_line(path.name, [content]))


def read_private_file(path: Path) -> bytes:
    with path.open("rb") as file:
        if not is_private(os.fstat(file.fileno())):
            raise PermissionError(f"another user can write {path}")
        return file.read()


def write_private_file(path: Path, content: bytes) -> None:
    """Replace `path` with a new file, because an existing one would keep its owner and mode."""
    path.unlink(missing_ok=True)
    with open(path, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
        file.write(content)


def get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.checksum")


def format_checksum_line(filename: str, blocks: Iterable[bytes]) -> bytes:
    """Return one line of a checksum file: the CRC-32, size in bytes and name of a file."""
    crc = size = 0
    for block in blocks:
        crc, size = zlib.crc32(block, crc), size + len(block)
    return f"{crc:08x} {size} {filename}\n".encode()


def compute_checksum(path: Path) -> bytes:
    """Return the content of the checksum file for a file or a flat directory."""
    lines = []
    for file_path in filter(Path.is_file, [path, *sorted(path.glob("*"))]):
        with file_path.open("rb") as file:
            blocks = iter(functools.partial(file.read, READ_BLOCK_BYTES), b"")
            lines.append(format_checksum_line(file_path.name, blocks))
    return b"".join(lines) or b"nothing"  # a truncated checksum file must match no entry


def remove_entry(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@functools.cache
def hash_source_files(directory: Path) -> str:
    """Return the SHA-256 of the Python files under `directory`, for use in cache keys."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
