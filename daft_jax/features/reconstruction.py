"""Score how well an encoder reconstructs frames from their codes."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import polars as pl

from daft_jax.features.extraction import Extractor, to_uint8
from daft_jax.features.speckle import add_speckle
from daft_jax.inference.predictor import Predictor
from daft_jax.localization.regions import iter_encoder_inputs
from daft_jax.metrics.quality import complex_wavelet_ssim
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.recordings.recording import Frame

METRICS = ("mse", "cw_ssim", "mse_speckled", "cw_ssim_speckled")
FRAMES_PER_CHUNK = 64


def reconstruct_frames(
    predictor: Predictor, frames: Sequence[Frame], speckle: float
) -> dict[str, np.ndarray]:
    """Reconstruct `frames` from both clean and speckled inputs.

    Returns:
        uint8 arrays `[frames, height, width, channels]` under the keys `clean`, `speckled`,
        `reconstructed` and `reconstructed_speckled`.
    """
    clean_images = np.stack([frame.pixels for frame in frames])
    noisy_images = np.stack(
        [add_speckle(frame.pixels, speckle, (frame.frame_index,)) for frame in frames]
    )
    return {
        "clean": clean_images,
        "speckled": noisy_images,
        "reconstructed": to_uint8(predictor(clean_images)["image"]),
        "reconstructed_speckled": to_uint8(predictor(noisy_images)["image"]),
    }


def score_reconstruction(
    extractor: Extractor, cases: list[LabelledFrame], speckle: float
) -> pl.DataFrame:
    """Return one row of `METRICS` per frame. The clean frame is the target of every metric."""
    predictor = extractor.get_predictor(with_reconstruction=True)

    def score_chunk(frames: Sequence[Frame]) -> pl.DataFrame:
        images = {
            name: batch.astype(np.float32)
            for name, batch in reconstruct_frames(predictor, frames, speckle).items()
        }
        target = images["clean"]
        scores = {"frame": np.array([frame.frame_index for frame in frames])}
        for suffix in ("", "_speckled"):
            reconstruction = images[f"reconstructed{suffix}"]
            scores[f"mse{suffix}"] = np.square(reconstruction - target).mean(axis=(1, 2, 3))
            scores[f"cw_ssim{suffix}"] = complex_wavelet_ssim(
                reconstruction.mean(axis=3) / 255, target.mean(axis=3) / 255
            )
        return pl.DataFrame(scores)

    tables = []
    for case in iter_with_progress(cases):
        recording = extractor.open_recording(case.image)
        inputs = iter_with_progress(
            iter_encoder_inputs(recording, extractor.data_config), recording.frame_count
        )
        frames = (encoder_input.frame for encoder_input in inputs)
        table = pl.concat(map_in_parallel(score_chunk, batched(frames, FRAMES_PER_CHUNK)))
        tables.append(table.select(pl.lit(case.recording).alias("recording"), pl.all()))
    return pl.concat(tables)
