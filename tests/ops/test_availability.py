"""Tests of the fallback to XLA when the kernels cannot load, with simulated installations."""

import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import daft_jax
from daft_jax.ops import plain_operations
from daft_jax.ops.cpu import backend, call_frame
from tests.helpers import assert_close

pytestmark = pytest.mark.skipif(
    not backend.has_cpu_kernels() or jax.default_backend() != "cpu",
    reason="requires the CPU kernels",
)

# Maps a part of the expected reason to the edit of the header that causes it.
HEADER_EDITS = {
    "has version 1.": ("#define XLA_FFI_API_MAJOR 0", "#define XLA_FFI_API_MAJOR 1"),
    "args.args is at byte 80, expected 72": ("XLA_FFI_Args args;", "void* p; XLA_FFI_Args args;"),
    "Buffer.data is at byte 32": ("XLA_FFI_DataType dtype;", "int a; int b; int dtype;"),
    "does not declare XLA_FFI_CallFrame.rets.rets": ("void** rets;", "void** results;"),
    "unknown type long": ("int64_t size;", "long size;"),
    "XLA_FFI_Api.ThreadPool_Schedule": ("FIELD(XLA_FFI_ThreadPool_Schedule)", "FIELD(Other)"),
}
REJECTED_HANDLER_SCRIPT = """
from daft_jax.ops.cpu import backend, call_frame
interface = call_frame.get_installed_interface()._replace(version=(99, 0))
call_frame.get_installed_interface = backend.get_installed_interface = lambda: interface
print(backend.get_kernel_unavailability_reason())
import daft_jax, jax.numpy as jnp
print(daft_jax.convolve(jnp.ones((1, 32, 32, 32)), jnp.ones((3, 3, 32, 32))).max())
"""


@pytest.fixture
def new_process(monkeypatch):
    """Give the availability check empty caches, as at the start of a process."""
    for name in ("find_load_error", "get_installed_interface", "link_dispatcher"):
        monkeypatch.setattr(backend, name, functools.cache(getattr(backend, name).__wrapped__))


def assert_runs_without_kernels():
    def apply_layer(x, kernel):
        return jax.nn.relu(daft_jax.convolve(x, kernel))

    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in [(2, 32, 32, 32), (3, 3, 32, 32)]]
    lowered = jax.jit(daft_jax.fuse(apply_layer)).lower(*arrays)
    assert "custom_call" not in lowered.as_text()
    with plain_operations():
        expected = apply_layer(*arrays)
    assert_close(lowered.compile()(*arrays), expected)


def assert_falls_back_with_one_warning(caplog, reason):
    assert_runs_without_kernels()
    assert reason in backend.get_kernel_unavailability_reason()
    (message,) = caplog.messages
    assert reason in message


@pytest.mark.parametrize("reason", HEADER_EDITS)
def test_fuse_with_incompatible_header_uses_xla(reason, new_process, monkeypatch, caplog):
    header = call_frame.read_header().replace(*HEADER_EDITS[reason])
    monkeypatch.setattr(call_frame, "read_header", lambda: header)
    assert_falls_back_with_one_warning(caplog, reason)


def test_fuse_with_missing_header_uses_xla(new_process, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    assert_falls_back_with_one_warning(caplog, "c_api.h")


@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("get_host_processor", OSError("Could not find/load shared object file")),
        ("link_object", RuntimeError("Permission denied")),
    ],
    ids=["LLVM does not load", "executable memory is refused"],
)
def test_fuse_with_failing_llvm_uses_xla(function, error, new_process, monkeypatch, caplog):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(backend, function, raise_error)
    assert_falls_back_with_one_warning(caplog, str(error))


def test_fuse_with_kernels_disabled_uses_xla_silently(monkeypatch, caplog):
    monkeypatch.setenv("DAFT_KERNELS", "0")
    assert_runs_without_kernels()
    assert "DAFT_KERNELS" in backend.get_kernel_unavailability_reason()
    assert not caplog.messages


def test_convolve_with_handler_rejected_before_backend_starts_uses_xla():
    process = subprocess.run(
        [sys.executable, "-c", REJECTED_HANDLER_SCRIPT],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "99.0" in process.stdout
    assert process.stdout.splitlines()[-1] == "288.0"
    assert process.stderr.count("Using XLA's slower convolutions") == 1


def test_parse_interface_with_compatible_newer_header_adopts_its_version_and_offsets():
    header, interface = call_frame.read_header(), call_frame.get_installed_interface()
    header = header.replace("#define XLA_FFI_API_MINOR ", "#define XLA_FFI_API_MINOR 70 // ")
    header = header.replace("* internal_api;", "* internal_api; void* added;")
    assert call_frame.parse_interface(header) == interface._replace(
        version=(0, 70),
        schedule_offset=interface.schedule_offset + 1,
        destroy_error_offset=interface.destroy_error_offset + 1,
    )
