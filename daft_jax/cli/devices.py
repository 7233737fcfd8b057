"""Logging of the devices that JAX uses."""

import logging
import os
import shutil
from collections import Counter

logger = logging.getLogger(__name__)


def has_nvidia_driver() -> bool:
    """Return whether NVIDIA's driver is installed, without initialising a JAX backend."""
    return shutil.which("nvidia-smi") is not None


def log_devices() -> None:
    """Log JAX's devices, and warn if it falls back to the CPU despite an NVIDIA driver."""
    import jax

    device_counts = Counter(device.device_kind for device in jax.devices())
    device_summary = ", ".join(
        name if device_count == 1 else f"{device_count} × {name}"
        for name, device_count in device_counts.items()
    )
    host_summary = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    logger.info("device: %s%s", device_summary, host_summary)
    is_cpu_requested = os.environ.get("JAX_PLATFORMS") == "cpu"
    if jax.default_backend() == "cpu" and not is_cpu_requested and has_nvidia_driver():
        logger.warning(
            "this machine has an NVIDIA driver, but JAX cannot use a GPU, so it runs on the CPU. "
            "On Linux, install daft-jax with its cuda extra, and check the driver with nvidia-smi"
        )
