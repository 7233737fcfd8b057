"""Grouped cross-validation folds."""

import numpy as np

from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.splits import is_reserved_for_test, make_group_key
from input_pipeline.datasets.subjects import warn_if_subjects_overlap
from input_pipeline.errors import InputError
from input_pipeline.settings import DataConfig


def make_folds(frames: list[LabelledFrame], config: DataConfig) -> list[list[LabelledFrame]]:
    """Partition `frames` into `config.folds` seeded folds with similar frame counts.

    Each speaker or recording is in a single fold. Frames reserved for testing are excluded.
    """
    eligible_frames = [frame for frame in frames if not is_reserved_for_test(frame, config)]
    group_keys = list(map(make_group_key(eligible_frames, config), eligible_frames))
    groups, group_sizes = np.unique(group_keys, return_counts=True)
    if not config.folds or len(groups) < config.folds:
        raise InputError(
            f"data.folds is {config.folds}, but there are {len(groups)} speakers or recordings "
            "that are not reserved for testing"
        )
    permutation = np.random.default_rng(config.split_seed).permutation(len(groups))
    fold_sizes, fold_by_group = np.zeros(config.folds, int), {}
    # Greedily assign the largest remaining group to the smallest fold.
    for index in sorted(permutation, key=lambda index: -group_sizes[index]):
        fold_by_group[groups[index]] = fold = fold_sizes.argmin()
        fold_sizes[fold] += group_sizes[index]
    folds = [
        [
            frame
            for frame, key in zip(eligible_frames, group_keys, strict=True)
            if fold_by_group[key] == fold
        ]
        for fold in range(config.folds)
    ]
    if not config.speakers:
        warn_if_subjects_overlap(*folds)
    return folds
