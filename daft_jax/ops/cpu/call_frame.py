"""The layout of XLA's FFI call frame, and its verification against the installed `c_api.h`.

All offsets count 8-byte words.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import jax

# XLA_FFI_CallFrame
EXTENSION, API, CONTEXT, ARGUMENTS, RESULTS = 1, 2, 3, 9, 14
# XLA_FFI_Buffer
BUFFER_DATA = 3
# XLA_FFI_Metadata_Extension, with which XLA queries a handler's API version
EXTENSION_TYPE, METADATA = 1, 3
# XLA_FFI_Metadata
VERSION, TRAITS = 3, 4

# The offset that the generated code assumes for each field that it accesses.
EXPECTED_OFFSETS: dict[str, dict[str, float]] = {
    "CallFrame": {
        "extension_start": EXTENSION,
        "api": API,
        "ctx": CONTEXT,
        "args.args": ARGUMENTS,
        "rets.rets": RESULTS,
    },
    "Buffer": {"data": BUFFER_DATA},
    "Metadata_Extension": {"extension_base.type": EXTENSION_TYPE, "metadata": METADATA},
    "Metadata": {
        "api_version.major_version": VERSION,
        "api_version.minor_version": VERSION + 0.5,
        "traits": TRAITS,
    },
    "ThreadPool_Schedule_Args": {"ctx": 2, "task": 3, "data": 4},
    "Error_Destroy_Args": {"error": 2},
}
SUPPORTED_MAJOR_VERSION = 0  # XLA increments it for a change that breaks the binary interface


class FfiInterface(NamedTuple):
    """The values that differ between compatible jaxlib releases.

    Attributes:
      version: The major and minor version, which handlers report as their own.
      metadata_extension_type: The type of the extension that queries that version.
      schedule_offset: The offset of `XLA_FFI_ThreadPool_Schedule` in `XLA_FFI_Api`.
      destroy_error_offset: The offset of `XLA_FFI_Error_Destroy` in `XLA_FFI_Api`.
    """

    version: tuple[int, int]
    metadata_extension_type: int
    schedule_offset: int
    destroy_error_offset: int


class FfiHeader:
    """The declarations in the text of `c_api.h`. Names omit their prefix `XLA_FFI_`."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"//.*", "", text).replace("XLA_FFI_", "")
        self._text = re.sub(r"_API_STRUCT_FIELD\((\w+)\)", r"void* \1", text)
        self._structs = dict(re.findall(r"struct (\w+) \{(.*?)\}", self._text, re.DOTALL))

    def find_constant(self, name: str) -> int:
        """Return the value of a macro or an enumerator."""
        if not (match := re.search(rf"\b{name}[ =]+(\d+)\b", self._text)):
            raise ValueError(f"XLA's FFI header does not define XLA_FFI_{name}")
        return int(match[1])

    def find_offset(self, struct: str, field: str) -> float:
        """Return the offset of `field`, which is a dotted path if it is in a nested struct."""
        if struct not in self._structs or field not in (offsets := self._lay_out_struct(struct)[0]):
            raise ValueError(f"XLA's FFI header does not declare XLA_FFI_{struct}.{field}")
        return offsets[field] / 8

    def _lay_out_struct(self, struct: str) -> tuple[dict[str, int], int]:
        """Return the byte offset of each field, and the struct's size in bytes."""
        offsets, size = dict[str, int](), 0
        for type_name, field in re.findall(r"([^;]*?)(\w+);", self._structs[struct]):
            type_name, nested_offsets = type_name.strip(), dict[str, int]()
            if type_name in self._structs:
                nested_offsets, field_size = self._lay_out_struct(type_name)
            else:
                field_size = self._find_scalar_size(type_name)
            offsets[field] = size + -size % min(field_size, 8)
            for nested_field, offset in nested_offsets.items():
                offsets[f"{field}.{nested_field}"] = offsets[field] + offset
            size = offsets[field] + field_size
        return offsets, size + -size % 8

    def _find_scalar_size(self, type_name: str) -> int:
        if "*" in type_name or type_name in ("size_t", "int64_t", "uint64_t"):
            return 8
        is_enum = f"}} {type_name};" in self._text
        if is_enum or type_name in ("int", "int32_t", "uint32_t"):
            return 4
        if match := re.search(rf"typedef (.+) {re.escape(type_name)};", self._text):
            return self._find_scalar_size(match[1])
        raise ValueError(f"XLA's FFI header has a field of unknown type {type_name}")


def parse_interface(header_text: str) -> FfiInterface:
    """Parse `c_api.h`, and raise `ValueError` unless the generated code is compatible with it."""
    header = FfiHeader(header_text)
    major, minor = header.find_constant("API_MAJOR"), header.find_constant("API_MINOR")
    if major != SUPPORTED_MAJOR_VERSION:
        raise ValueError(
            f"XLA's FFI has version {major}.{minor}, expected {SUPPORTED_MAJOR_VERSION}.x"
        )
    for struct, expected_offsets in EXPECTED_OFFSETS.items():
        for field, expected in expected_offsets.items():
            if (actual := header.find_offset(struct, field)) != expected:
                raise ValueError(
                    f"XLA_FFI_{struct}.{field} is at byte {8 * actual:g}, expected {8 * expected:g}"
                )
    return FfiInterface(
        (major, minor),
        header.find_constant("Extension_Metadata"),
        int(header.find_offset("Api", "ThreadPool_Schedule")),
        int(header.find_offset("Api", "Error_Destroy")),
    )


def read_header() -> str:
    return Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")


@functools.cache
def get_installed_interface() -> FfiInterface:
    """Return the interface of the installed jaxlib, or raise if its header is incompatible."""
    return parse_interface(read_header())
