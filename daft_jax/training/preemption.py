"""Deferral of a scheduler's SIGTERM to the end of a step, so that a checkpoint can be written."""

import itertools
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from jax.experimental import multihost_utils

# The hosts agree on an id to stop at. Ids must keep increasing across the runs of one process.
_sync_point_ids = itertools.count()


class Preempted(SystemExit):
    """Exits with SIGTERM's status. It is raised after the checkpoint has been written."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


@contextmanager
def defer_sigterm() -> Iterator[Callable[[], bool]]:
    """Yield a function to call before each step, which returns True after a SIGTERM.

    A SIGTERM handler that the application has installed is left unchanged.
    """
    if jax.distributed.is_initialized():  # JAX handles the signal and notifies every host
        is_enabled = jax.config.values["jax_enable_preemption_service"]
        yield (
            lambda: (
                is_enabled and multihost_utils.reached_preemption_sync_point(next(_sync_point_ids))
            )
        )
        return
    sigterm_event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    if can_handle := is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda *_: sigterm_event.set())
    try:
        yield sigterm_event.is_set
    finally:
        if can_handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sigterm_event.is_set():
        raise Preempted
