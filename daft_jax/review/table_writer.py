"""Rewrites the table's file in the background, after corrections are committed to the journal."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from daft_jax.review.watchdog import Watchdog
from input_pipeline.errors import InputError

logger = logging.getLogger(__name__)

MIN_DEBOUNCE_S = 0.5
MAX_DEBOUNCE_S = 60
BYTES_PER_DEBOUNCE_SECOND = 20 * 2**20  # a larger table is slower to write, so it waits longer
RETRY_DELAY_S = 2
POLL_INTERVAL_S = 0.1


class TableWriter:
    """Updates a stale table file on start, on stop, and after a debounced `schedule_write`.

    Args:
        table: The path of the table.
        is_stale: Returns True if the table's file is older than its corrections or markings.
        is_paused: Returns True while scheduled writes must be postponed.

    Attributes:
        error_message: The error of the last write, or "" if it succeeded.
    """

    def __init__(
        self, table: Path, *, is_stale: Callable[[], bool], is_paused: Callable[[], bool]
    ) -> None:
        self.error_message = ""
        self._table, self._is_stale, self._is_paused = table, is_stale, is_paused
        self._deadline: float | None = None
        self._watchdog = Watchdog(table)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    def start(self) -> None:
        self._deadline = time.monotonic()  # a power failure may have left the table stale
        self._thread.start()

    def schedule_write(self) -> None:
        self._watchdog.start()
        size_bytes = self._table.stat().st_size if self._table.exists() else 0
        delay_s = min(MIN_DEBOUNCE_S + size_bytes / BYTES_PER_DEBOUNCE_SECOND, MAX_DEBOUNCE_S)
        self._deadline = time.monotonic() + delay_s

    def _run_loop(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_S):
            is_due = self._deadline is not None and time.monotonic() >= self._deadline
            if is_due and not self._is_paused():
                self._write_if_stale()

    def _write_if_stale(self) -> None:
        self._deadline = None
        try:
            if self._is_stale():
                from daft_jax.results.publishing import refresh_table  # Polars is slow to import

                refresh_table(self._table)
            self.error_message = ""
        except (InputError, OSError) as error:
            self.error_message, self._deadline = str(error), time.monotonic() + RETRY_DELAY_S

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()
        self._write_if_stale()
        self._watchdog.stop()
        if self.error_message:
            logger.warning(
                "warning: the corrections are saved, but %s is out of date: %s",
                self._table,
                self.error_message,
            )
