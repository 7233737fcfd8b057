"""Tests of parallel compilation, including subprocesses that fail."""

import contextlib
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

from daft_jax.ops.cpu import backend, compiler_pool, object_compiler
from daft_jax.ops.cpu.compiler_pool import CompilerPool
from daft_jax.ops.cpu.elementwise import ElementwiseKernel
from daft_jax.ops.expressions import Apply, Constant, Load, Store

pytestmark = pytest.mark.skipif(
    not backend.has_cpu_kernels() or jax.default_backend() != "cpu",
    reason="requires the CPU kernels",
)

MODULES = {f"f{index}": f"define i32 @f{index}() {{ ret i32 {index} }}" for index in range(6)}
ONES = np.ones((1, 3, 5, 8), np.float32)
# Each replaces the script of the subprocesses. The first statement reports that it has started.
STARTED = "import sys, pickle; pickle.dump(b'', sys.stdout.buffer); sys.stdout.flush(); "
FAULTY_SCRIPTS = {
    "exits on a request": STARTED + "sys.stdin.buffer.read(1)",
    "never replies": STARTED + "sys.stdin.buffer.read()",
}


@pytest.fixture
def processes(monkeypatch):
    """Make every backlog start a process, and return the list of those started."""
    processes, popen = [], subprocess.Popen

    def start_process(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(compiler_pool, "BACKLOG_PER_PROCESS", 1)
    monkeypatch.setattr(subprocess, "Popen", start_process)
    return processes


def compile_serially():
    processor = backend.get_host_processor()
    return {name: object_compiler.compile_ir(text, *processor) for name, text in MODULES.items()}


def compile_in_pool(core_count, max_backlog):
    """Compile `MODULES`. The caller helps only once at most `max_backlog` are left in the queue."""
    with contextlib.closing(CompilerPool(core_count)) as pool:
        for name, text in MODULES.items():
            pool.submit_module(name, text, tuple(backend.get_host_processor()))
        for _ in range(6000):
            if pool._backlog.qsize() <= max_backlog:
                return dict(pool.iter_objects())
            threading.Event().wait(0.01)
    raise TimeoutError(f"the backlog did not fall to {max_backlog} modules")


def scale_array(x, factor):
    expression = Apply("mul", (Load(0, x.shape), Constant(factor)))
    return ElementwiseKernel(backend.get_host_target(), x.shape, (Store(expression),))(x)[0]


def test_compiler_pool_with_subprocesses_matches_serial_and_ends_them(processes, monkeypatch):
    expected, thread_count = compile_serially(), threading.active_count()
    monkeypatch.setattr(object_compiler, "compile_ir", None)  # only the subprocesses can compile
    assert compile_in_pool(core_count=3, max_backlog=0) == expected
    assert [process.returncode is not None for process in processes] == [True, True]
    assert threading.active_count() == thread_count


@pytest.mark.parametrize("fault", FAULTY_SCRIPTS)
def test_compiler_pool_with_faulty_subprocess_compiles_in_caller(
    fault, processes, monkeypatch, tmp_path
):
    (script_path := tmp_path / "worker.py").write_text(FAULTY_SCRIPTS[fault])
    monkeypatch.setattr(object_compiler, "__file__", str(script_path))
    monkeypatch.setattr(compiler_pool, "REPLY_TIMEOUT_SECONDS", 0.05)
    assert compile_in_pool(core_count=2, max_backlog=len(MODULES) - 1) == compile_serially()
    assert processes[0].returncode is not None


def test_compiler_pool_without_interpreter_compiles_in_caller(processes, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert compile_in_pool(core_count=4, max_backlog=len(MODULES)) == compile_serially()


def test_object_compiler_at_end_of_stdin_exits():
    command = [sys.executable, "-P", object_compiler.__file__]
    process = subprocess.run(command, input=b"", capture_output=True, timeout=60)
    assert b"EOFError" in process.stderr


def test_compile_in_parallel_with_traced_kernels_registers_them_at_exit():
    def apply_kernels(x):
        library_count = len(backend._libraries)
        with backend.compile_in_parallel():
            results = [scale_array(x, factor) for factor in (101, 102, 101)]
            assert len(backend._libraries) == library_count
        assert len(backend._libraries) == library_count + 2
        return results

    np.testing.assert_array_equal(np.unique(jax.jit(apply_kernels)(ONES)), [101, 102])


def test_compile_in_parallel_with_eager_kernel_runs_it_immediately():
    with backend.compile_in_parallel():
        np.testing.assert_array_equal(scale_array(ONES, 103), 103 * ONES)
