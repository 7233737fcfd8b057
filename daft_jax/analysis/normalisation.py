"""Normalisation of speakers to a common centre and centroid size."""

from collections.abc import Iterable, Mapping

import numpy as np

from daft_jax.analysis.geometry import build_translation
from daft_jax.tracking.contours import Contours
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import CONTOUR_POINTS

MIN_COMMON_POINT_COUNT = 10  # contour points that every speaker must show


def compute_normalisations(
    chunks_by_speaker: Mapping[str, Iterable[Contours]],
) -> dict[str, np.ndarray]:
    """Return the transform that gives each speaker's mean contour the study's centre and size."""
    mean_by_speaker = {}
    for speaker, chunks in chunks_by_speaker.items():
        sums, counts = np.zeros((2, CONTOUR_POINTS, 2))
        for chunk in chunks:
            sums += np.nansum(chunk.points, axis=0)
            counts += (~np.isnan(chunk.points)).sum(axis=0)
        if counts.any():
            is_well_sampled = counts >= counts.max() / 2
            mean_by_speaker[speaker] = sums / np.where(is_well_sampled, counts, np.nan)
    means = np.array(list(mean_by_speaker.values()))
    if (
        not mean_by_speaker
        or (is_common := ~np.isnan(means).any(axis=(0, 2))).sum() < MIN_COMMON_POINT_COUNT
    ):
        raise InputError(
            f"`normalise` needs at least {MIN_COMMON_POINT_COUNT} contour points that are seen "
            "for every speaker"
        )
    centres = means[:, is_common].mean(axis=1)
    sizes = np.linalg.norm(means[:, is_common] - centres[:, None], axis=(1, 2))
    return {
        speaker: build_translation(*centres.mean(axis=0))
        @ np.diag([sizes.mean() / size, sizes.mean() / size, 1])
        @ build_translation(*-centre)
        for speaker, centre, size in zip(mean_by_speaker, centres, sizes, strict=True)
    }
