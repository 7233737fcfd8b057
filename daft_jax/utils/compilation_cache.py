"""Checksummed storage for JAX's persistent compilation cache.

JAX writes its cache entries with no checksum, so it could load and run a corrupt executable. It
accesses them through `etils.epath`, in which a URI scheme can be registered. This module registers
one for local directories whose files are verified like every other entry of our cache.
"""

import functools
import os
from pathlib import Path
from typing import Any

from etils import epath

from input_pipeline.utils.cache import read_verified_file, write_verified_file

URI_PREFIX = "daft-jax-cache://"

LocalPath: Any = type(epath.Path())  # the concrete class for this operating system


@epath.register_path_cls(URI_PREFIX)
class VerifiedPath(LocalPath):
    """A local path at which a corrupt file does not exist, so JAX recompiles and overwrites it.

    Its string form has no URI prefix, because JAX derives the paths of XLA's caches from it.
    """

    def __init__(self, *segments: str | os.PathLike[str]) -> None:
        super().__init__(*(os.fspath(segment).removeprefix(URI_PREFIX) for segment in segments))

    @functools.cached_property
    def _content(self) -> bytes | None:
        # Read once, as another process may overwrite the file between `exists` and `read_bytes`.
        return read_verified_file(Path(self))

    def exists(self) -> bool:
        return self._content is not None

    def read_bytes(self) -> bytes:
        if self._content is None:
            raise FileNotFoundError(f"cache entry {self} is missing or corrupt")
        return self._content

    def write_bytes(self, content: bytes) -> int:
        write_verified_file(Path(self), content)
        self._content = content
        return len(content)


def to_verified_uri(directory: Path) -> str:
    """Return the value of `jax_compilation_cache_dir` that verifies the entries in `directory`."""
    return f"{URI_PREFIX}{directory}"
