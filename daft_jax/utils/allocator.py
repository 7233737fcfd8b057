"""Process-wide settings of glibc's memory allocator."""

import ctypes
import mmap
import os
import platform
from pathlib import Path

IS_GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
MADV_HUGEPAGE = 14
OVERCOMMIT_MODE_PATH = Path("/proc/sys/vm/overcommit_memory")
STRICT_OVERCOMMIT_MODE = "2"
MAX_RESERVED_BYTES = 16 * 2**30


def tune_allocator() -> None:
    """Make glibc use a single arena on huge pages, and retain freed memory.

    XLA frees its scratch memory after every call, so by default all its pages fault on every call.
    """
    if not IS_GLIBC:
        return
    libc = ctypes.CDLL(None)
    for option, value in [(M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)]:
        libc.mallopt(option, value)
    # madvise applies only to mapped addresses, so grow the heap now without touching its pages.
    libc.malloc.restype, byte_count = ctypes.c_void_p, get_reservable_bytes()
    if byte_count and (address := libc.malloc(ctypes.c_size_t(byte_count))):
        page_address = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        libc.madvise(page_address, ctypes.c_size_t(byte_count), MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))


def get_reservable_bytes() -> int:
    """Return half the physical memory, or 0 if untouched address space counts against a limit."""
    import resource  # not available on Windows

    soft_limits = {
        resource.getrlimit(limit_id)[0] for limit_id in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    }
    is_strict = (
        not OVERCOMMIT_MODE_PATH.exists()
        or OVERCOMMIT_MODE_PATH.read_text().strip() == STRICT_OVERCOMMIT_MODE
    )
    if is_strict or soft_limits != {resource.RLIM_INFINITY}:
        return 0
    return min(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE, MAX_RESERVED_BYTES)


def release_freed_memory() -> None:
    """Return the heap's free pages to the system, but keep the huge-page reservation at its top."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(MAX_RESERVED_BYTES))
