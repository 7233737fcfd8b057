"""Initialisation and coordination of multi-host training."""

import importlib.util
import os
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from input_pipeline.errors import InputError


def is_multi_process_job() -> bool:
    """Return whether Slurm or Open MPI started this process together with others."""
    # A batch script also has SLURM_NTASKS, but only the processes that `srun` starts have a step.
    is_slurm_step = "SLURM_STEP_NODELIST" in os.environ
    variable_names = ["OMPI_COMM_WORLD_SIZE", *(["SLURM_NTASKS"] if is_slurm_step else [])]
    return any(int(os.environ.get(name, 1)) > 1 for name in variable_names)


def is_on_tpu() -> bool:
    """Return whether JAX will use a TPU, without initialising a backend."""
    # On a TPU host, `import jax` sets this option to "tpu,cpu" unless JAX_PLATFORMS is set.
    platforms = jax.config.values["jax_platforms"]
    if platforms == "":  # JAX_PLATFORMS="" selects any available platform
        return importlib.util.find_spec("libtpu") is not None
    return platforms is not None and "tpu" in platforms.split(",")


def join_hosts(coordinator: str | None = None, process: tuple[int, int] | None = None) -> None:
    """Connect to the run's other processes, if there are any. Call it before any other use of JAX.

    Under Slurm or Open MPI, and on a TPU pod, no arguments are needed.

    Args:
        coordinator: The address of the first host, as `HOST:PORT`.
        process: This process's 1-based index, and the number of processes.

    Raises:
        InputError: If `process` is out of range or lacks `coordinator`, or if it is needed but
            cannot be detected.
    """
    if process and not (coordinator and 1 <= process[0] <= process[1]):
        raise InputError("`process` requires `coordinator`, and must be I/N with I from 1 to N")
    is_distributed = bool(coordinator) or is_multi_process_job()
    if jax.distributed.is_initialized() or not (is_distributed or is_on_tpu()):
        return
    process_index, process_count = (process[0] - 1, process[1]) if process else (None, None)
    try:
        jax.distributed.initialize(
            coordinator, num_processes=process_count, process_id=process_index
        )
    except ValueError as error:
        if is_distributed:  # otherwise this is a TPU outside a pod, which runs as a single host
            raise InputError(f"cannot join the other hosts ({error}); give `process`") from error


def run_on_primary_host(function: Callable[[], object]) -> None:
    """Call `function` on process 0. The other processes wait for it, and raise if it fails."""
    if jax.process_count() == 1:
        function()
        return
    is_primary, has_succeeded = jax.process_index() == 0, False
    try:
        if is_primary:
            function()
        has_succeeded = True
    finally:
        has_succeeded = bool(multihost_utils.broadcast_one_to_all(np.int32(has_succeeded)))
    if not has_succeeded:
        raise InputError("the first host failed; see its log for the error")
