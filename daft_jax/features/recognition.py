"""Compare feature sets by their recognition error on labelled clips."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binomtest

from daft_jax.features.extraction import Extractor
from daft_jax.features.matching import predict_labels
from daft_jax.features.speckle import DEFAULT_SPECKLE, SpeckledRecording, check_speckle
from daft_jax.inference.leakage import find_training_files
from daft_jax.models.trained_model import Model
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.annotations.clips import Clip, read_clips
from input_pipeline.datasets.examples import get_framing_settings
from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import Frame, Recording

MAX_CLIP_FRAMES = 5000  # the cost of DTW is the product of two clips' lengths


def recognise(
    table: str | Path,
    models: str | Sequence[Model | str | Path],
    speckle: float = DEFAULT_SPECKLE,
    roi: tuple[int, int, int, int] | None = None,
) -> pl.DataFrame:
    """Recognise labelled clips with each model's features, leaving one repetition out.

    Every clip is recognised both clean and with added speckle. The templates are always clean.

    Args:
        table: A CSV file with the columns `file`, `label` and `repetition`, or a directory that
            contains one named `labels.csv`.
        models: One or more models, each as `Extractor` accepts it.
        speckle: The standard deviation of the multiplicative noise, from 0 to 2.
        roi: `(left, top, width, height)` in pixels, as for `Extractor`.

    Returns:
        One row per model, speckle strength and clip, with the columns `model`, `speckle`, `file`,
        `label` and `recognised`.

    Raises:
        InputError: There are fewer than two labels, a label has only one repetition, or a model
            was trained on one of the clips.
    """
    check_speckle(speckle)
    models = [models] if isinstance(models, str) else models
    clips = read_clips(Path(table))
    check_repetitions(clips)
    extractors = {
        model.name if isinstance(model, Model) else str(model): Extractor(model, roi)
        for model in models
    }
    for name, extractor in extractors.items():
        if overlap := sorted(find_training_files(extractor.model, [clip.path for clip in clips])):
            raise InputError(
                f"{name} was trained on {len(overlap)} of these clips, such as {overlap[0]}"
            )

    def extract_all_clips(strength: float) -> list[dict[str, np.ndarray]]:
        def extract_clip(index: int) -> dict[str, np.ndarray]:
            return extract_clip_vectors(extractors, clips[index], strength, seed=index)

        first_clip_vectors = extract_clip(0)  # compiles the networks before threads share them
        indices = range(1, len(clips))
        return [
            first_clip_vectors,
            *iter_with_progress(map_in_parallel(extract_clip, indices), len(indices)),
        ]

    vectors_by_strength = {
        strength: extract_all_clips(strength) for strength in sorted({0.0, speckle})
    }
    rows = []
    for name in extractors:
        templates = [vectors[name] for vectors in vectors_by_strength[0]]
        for strength, clip_vectors in vectors_by_strength.items():
            labels = predict_labels(clips, templates, [vectors[name] for vectors in clip_vectors])
            rows += [
                (name, strength, str(clip.path), clip.label, label)
                for clip, label in zip(clips, labels, strict=True)
            ]
    return pl.DataFrame(rows, ["model", "speckle", "file", "label", "recognised"], orient="row")


def extract_clip_vectors(
    extractors: dict[str, Extractor], clip: Clip, speckle: float, seed: int
) -> dict[str, np.ndarray]:
    """Return each model's vectors. Encoders with equal framing settings share one decoding pass."""

    def open_clip(extractor: Extractor) -> Recording:
        recording = extractor.open_recording(clip.path)
        if (recording.frame_count or 0) > MAX_CLIP_FRAMES:
            raise InputError(f"{clip.path} has over {MAX_CLIP_FRAMES} frames; cut it into clips")
        return SpeckledRecording(recording, speckle, seed) if speckle else recording

    input_cache, vectors = dict[tuple[object, ...], list[Frame]](), {}
    for name, extractor in extractors.items():
        if not extractor.model.config.model.is_encoder:
            vectors[name] = extractor.extract(open_clip(extractor)).vectors
            continue
        if (cache_key := get_framing_settings(extractor.data_config)) not in input_cache:
            input_cache[cache_key] = list(extractor.iter_encoder_inputs(open_clip(extractor)))
        vectors[name] = extractor.encode_frames(str(clip.path), input_cache[cache_key]).vectors
    return vectors


def check_repetitions(clips: Sequence[Clip]) -> None:
    repetitions_by_label: dict[str, set[str]] = {}
    for clip in clips:
        repetitions_by_label.setdefault(clip.label, set()).add(clip.repetition)
    unrepeated_labels = [
        label for label, repetitions in repetitions_by_label.items() if len(repetitions) < 2
    ]
    if unrepeated_labels:
        raise InputError(
            "each label needs two repetitions or more; these have one: "
            + ", ".join(unrepeated_labels)
        )
    if len(repetitions_by_label) < 2:
        raise InputError("the table needs clips of two labels or more")


def error_rates(results: pl.DataFrame) -> pl.DataFrame:
    """Summarise recognition results as error rates with confidence intervals and paired tests.

    Args:
        results: The table that `recognise` returns.

    Returns:
        One row per speckle strength and model. `clips` and `wrong` are counts, `error` is their
        ratio, `low_95` and `high_95` bound its Wilson 95% interval, and `p_against_first` is the
        p-value of McNemar's exact test against the first model.
    """
    rows = []
    for (speckle,), condition in results.group_by("speckle", maintain_order=True):
        is_baseline_error = None
        for (model,), clips in condition.group_by("model", maintain_order=True):
            is_error = (clips["label"] != clips["recognised"]).to_numpy()
            is_baseline_error = is_error if is_baseline_error is None else is_baseline_error
            clip_count, error_count = len(is_error), int(is_error.sum())
            interval = binomtest(error_count, clip_count).proportion_ci(method="wilson")
            discordant_count = int((is_error != is_baseline_error).sum())
            regression_count = int((is_error & ~is_baseline_error).sum())
            p_value = (
                binomtest(regression_count, discordant_count).pvalue if discordant_count else 1.0
            )
            rows.append(
                (model, speckle, clip_count, error_count, is_error.mean(), *interval, p_value)
            )
    schema = ["model", "speckle", "clips", "wrong", "error", "low_95", "high_95", "p_against_first"]
    return pl.DataFrame(rows, schema, orient="row")
