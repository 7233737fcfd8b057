"""Calibration of the results that `trace` stores."""

import logging
from pathlib import Path

from daft_jax.results.calibration import calibrate_recordings, get_calibration
from daft_jax.results.calibration_check import check_calibration
from daft_jax.results.calibration_record import Calibration
from daft_jax.results.calibration_text import (
    describe_scale,
    group_descriptions,
    list_calibration_problems,
)
from daft_jax.results.markings import Markings
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.tracking.settings import TraceSettings
from daft_jax.utils.failures import record_failure
from input_pipeline.recordings.recording import Recording

logger = logging.getLogger(__name__)


def set_stated_scale(
    result: RecordingResult, recording: Recording, settings: TraceSettings
) -> None:
    """Store the scale that the file or `settings` state, for `calibrate_record` to start from."""
    scale = recording.scale
    result.has_embedded_scale = scale is not None and scale.mm_per_px[1] != settings.mm_per_px
    result.scale, result.calibration = scale, Calibration(stated_scale=scale)


def calibrate_record(results: Results) -> None:
    """Calibrate all recordings in place. One whose settings are implausible becomes a failure."""
    record, plausible_results = results.record, []
    for result in calibrate_recordings(Markings(results)):
        with record_failure(Path(result.source), record.failed):
            if (settings := results.get_settings(result)) != settings.without_calibration():
                check_calibration(results, result, result.scale)
            plausible_results.append(result)
    has_failures = len(plausible_results) < len(record.recordings)
    record.recordings = plausible_results
    if has_failures:  # their fans were shared with the other recordings
        record.recordings = calibrate_recordings(Markings(results))
    log_calibrations(record.recordings)


def log_calibrations(recordings: list[RecordingResult]) -> None:
    """Log each scale that is not simply the stated one, and each cause of missing millimetres."""
    derived_scales = (
        (result, describe_scale(result))
        for result in recordings
        if result.scale and result.scale != get_calibration(result).stated_scale
    )
    for line in group_descriptions(derived_scales):
        logger.info("%s", line)
    problems = (
        (result, text) for result in recordings for text in list_calibration_problems(result)
    )
    for line in group_descriptions(problems):
        logger.warning("warning: %s", line)


def depends_on_fan(result: RecordingResult) -> bool:
    """Return whether the fan decided a calibrated result's millimetres, or their absence."""
    calibration = get_calibration(result)
    is_corrected = calibration.stretch != 1 or calibration.uncalibrated_ranges
    return bool(
        calibration.scale_problem or (result.scale and (calibration.depth_mm or is_corrected))
    )


def update_stored_scales(results: Results) -> bool:
    """Calibrate a record that has no calibration. Return whether its millimetres may change."""
    record = results.record
    if all(result.calibration or not result.has_recording for result in record.recordings):
        return False
    calibrated_results = calibrate_recordings(Markings(results))
    changed_results = list(filter(depends_on_fan, calibrated_results))
    if changed_results:
        record.recordings = calibrated_results
        logger.warning(
            "warning: %s was calibrated by an earlier release, so its scale was determined again; "
            "recompute any results in millimetres",
            results.table,
        )
        log_calibrations(changed_results)
    return bool(changed_results)
