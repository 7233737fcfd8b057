"""Extract one feature vector per frame from a recording, streaming the frames."""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from itertools import batched, starmap
from pathlib import Path

import numpy as np
from scipy.ndimage import correlate1d

from daft_jax.config import list_bundled_configs, load_config
from daft_jax.inference.predictor import Predictor
from daft_jax.inference.store import BUNDLED_DIRECTORY, is_model_directory, load_model
from daft_jax.localization.regions import iter_encoder_inputs, needs_tongue_search
from daft_jax.localization.view_selection import FRAMES_PER_CHUNK
from daft_jax.models.trained_model import Model
from daft_jax.tracking.tracker import Tracker
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.errors import InputError
from input_pipeline.geometry.view import View, check_roi
from input_pipeline.recordings.inputs import open_recording
from input_pipeline.recordings.recording import Frame, Recording

logger = logging.getLogger(__name__)
_regions_lock = threading.Lock()  # guards `Extractor._source_by_region`, which threads may share

DEFAULT_ENCODER = "bundled:dcae"
PARAMETER_FREE_ENCODERS = ("dct", "dct-60")
DELTA_WEIGHTS = np.arange(-2, 3) / 10  # the least-squares slope over five frames

type RecordingSource = Recording | str | Path | np.ndarray


@dataclass(frozen=True, eq=False)
class Features:
    """The feature vectors of one recording.

    Attributes:
        source: The recording's name.
        time_s: Each frame's time on the audio clock, or NaN if it is unknown, `[frames]`.
        vectors: The float32 features, `[frames, features]`.
    """

    source: str
    time_s: np.ndarray
    vectors: np.ndarray

    def normalised(self) -> Features:
        """Standardise the features over the recording.

        Returns:
            A copy in which each column has mean 0 and standard deviation 1.
        """
        residuals = self.vectors - self.vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        std = residuals.std(axis=0, dtype=np.float64).astype(np.float32)
        return Features(self.source, self.time_s, residuals / np.maximum(std, 1e-6))

    def with_deltas(self) -> Features:
        """Append first- and second-order deltas, padding by repeating the first and last frames.

        Returns:
            A copy with vectors `[frames, 3 * features]`. Deltas are in units per frame.
        """
        kernels = DELTA_WEIGHTS, np.convolve(DELTA_WEIGHTS, DELTA_WEIGHTS)
        deltas = [correlate1d(self.vectors, kernel, axis=0, mode="nearest") for kernel in kernels]
        return Features(self.source, self.time_s, np.hstack([self.vectors, *deltas]))


def load_feature_model(model: Model | str | Path) -> Model:
    """Load a model as `load_model` does, also accepting `landmarks`, `dct` and `dct-60`."""
    if isinstance(model, Model):
        return model
    if is_model_directory(Path(model)):  # a run directory takes precedence over these names
        return load_model(model)
    if model in PARAMETER_FREE_ENCODERS:
        return Model(load_config(model), {}, str(model))
    if model in list_bundled_configs() and not is_model_directory(BUNDLED_DIRECTORY / model):
        raise InputError(f"'{model}' is a config: train it, and pass the run directory as `model`")
    if model == "landmarks":
        return load_model()
    return load_model(model, ("landmarks", *PARAMETER_FREE_ENCODERS))


class Extractor:
    """Extracts features from any number of recordings, with a model that is compiled once.

    Args:
        model: `dcae`, `dcae-60`, `dct`, `dct-60`, `landmarks`, a run directory, or a loaded model.
        roi: `(left, top, width, height)` in pixels. An encoder sees exactly this rectangle instead
            of the region that the tracker finds. A tracker searches for the tongue within it.

    Raises:
        InputError: `model` is a mask model, or `roi` is invalid.
    """

    def __init__(
        self,
        model: Model | str | Path = DEFAULT_ENCODER,
        roi: tuple[int, int, int, int] | None = None,
    ) -> None:
        self.model = load_feature_model(model)
        config = self.model.config
        if config.model.family_spec.task == "masks":
            raise InputError(
                f"{self.model.name} predicts masks, not features; try dcae or landmarks"
            )
        check_roi(roi)
        self.data_config = replace(config.data, roi=roi or config.data.roi)
        self._tracker = None if config.model.is_encoder else Tracker(self.model, roi)
        self._predictors: dict[bool, Predictor] = {}
        self._source_by_region: dict[View, str] = {}  # the first two regions, for one warning

    def open_recording(self, source: RecordingSource) -> Recording:
        """Open a recording in the colour mode of the model.

        Args:
            source: Any input that `extract` accepts.

        Returns:
            The open recording. A `Recording` is returned unchanged.
        """
        if isinstance(source, Recording):
            return source
        return open_recording(source, self.data_config.colour)

    def extract(
        self, source: RecordingSource, on_denoised_frame: Callable[[Frame], None] | None = None
    ) -> Features:
        """Extract the features of one recording.

        Args:
            source: A file, a directory of images, an open recording, or an array
                `[frames, height, width]`.
            on_denoised_frame: Called with each reconstructed frame, in order. Encoders only.

        Returns:
            One vector per frame. With `landmarks`, frames without a tongue are interpolated.

        Raises:
            InputError: The recording is unreadable, or `landmarks` finds no tongue in any frame.
        """
        recording = self.open_recording(source)
        if not self._tracker:
            inputs = iter_with_progress(self.iter_encoder_inputs(recording), recording.frame_count)
            return self.encode_frames(recording.source, inputs, on_denoised_frame)
        if on_denoised_frame:
            raise InputError("landmarks cannot reconstruct frames; use an encoder such as dcae")
        chunk_count = recording.frame_count and math.ceil(recording.frame_count / FRAMES_PER_CHUNK)
        chunks = (
            (contours.time_s, contours.landmarks.reshape(len(contours.time_s), -1))
            for contours in iter_with_progress(self._tracker.stream(recording), chunk_count)
        )
        return concatenate_features(recording.source, chunks)

    def iter_encoder_inputs(self, recording: Recording) -> Iterator[Frame]:
        """Crop and resize frames for the encoder, and warn once if the region varies.

        Args:
            recording: An open recording.

        Yields:
            Each frame, with pixels `[height, width, channels]` at the encoder's input size.
        """
        for frame, region in iter_encoder_inputs(recording, self.data_config):
            with _regions_lock:
                if len(self._source_by_region) < 2 and needs_tongue_search(self.data_config):
                    self._source_by_region.setdefault(region, frame.source)
                    if len(self._source_by_region) == 2:
                        warn_about_multiple_regions(self._source_by_region)
            yield frame

    def encode_frames(
        self,
        source: str,
        inputs: Iterable[Frame],
        on_denoised_frame: Callable[[Frame], None] | None = None,
    ) -> Features:
        """Encode frames that are already cropped and resized.

        Args:
            source: The recording's name.
            inputs: Frames from `iter_encoder_inputs`.
            on_denoised_frame: Called with each reconstructed frame, in order.

        Returns:
            The code of each frame.
        """
        predictor = self.get_predictor(with_reconstruction=on_denoised_frame is not None)

        def iter_chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for frames, outputs in map_in_parallel(
                lambda frames: (frames, predictor([frame.pixels for frame in frames])),
                batched(inputs, FRAMES_PER_CHUNK),
            ):
                if on_denoised_frame:
                    for frame, image in zip(frames, to_uint8(outputs["image"]), strict=True):
                        on_denoised_frame(frame._replace(raw_pixels=image, lookup_table=None))
                yield np.array([frame.time_s for frame in frames]), outputs["code"]

        return concatenate_features(source, iter_chunks())

    def get_predictor(self, with_reconstruction: bool) -> Predictor:
        """Return the encoder's predictor, compiling it on first use.

        Args:
            with_reconstruction: Whether the outputs include the decoder's `image`.

        Returns:
            A predictor that threads can share.
        """
        if with_reconstruction not in self._predictors:
            self._predictors[with_reconstruction] = Predictor(
                self.model, left_out=() if with_reconstruction else ("image",)
            )
            self._predictors[with_reconstruction].warm_up()
        return self._predictors[with_reconstruction]


def warn_about_multiple_regions(source_by_region: dict[View, str]) -> None:
    def describe_region(region: View, source: str) -> str:
        roi = max(region.left, 0), max(region.top, 0), region.width, region.height
        orientation = ", mirrored" * region.mirrored + ", upside down" * region.upside_down
        return f"`roi={roi}`{orientation} in {source}"

    logger.warning(
        "warning: the tongue is cropped to more than one region (%s), so equal tongue shapes may "
        "get different features. If the speaker and the screen are the same, set one `roi`",
        "; ".join(starmap(describe_region, source_by_region.items())),
    )


def concatenate_features(source: str, chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Features:
    """Concatenate `(times_s, vectors)` chunks, and interpolate any missing vectors."""
    times_s, vectors = map(np.concatenate, zip(*chunks, strict=True))
    return Features(source, times_s, interpolate_missing_vectors(vectors, source))


def to_uint8(images: np.ndarray) -> np.ndarray:
    return np.rint(255 * images.clip(0, 1)).astype(np.uint8)


def interpolate_missing_vectors(vectors: np.ndarray, source: str) -> np.ndarray:
    """Fill the NaN rows of frames without a tongue linearly, since recognisers reject NaN."""
    is_valid, frame_indices = np.isfinite(vectors[:, 0]), np.arange(len(vectors))
    if is_valid.all():
        return vectors
    if not is_valid.any():
        raise InputError(f"{source}: no frame shows a tongue")
    logger.info("%s: interpolated %d frames that show no tongue", source, (~is_valid).sum())
    columns = [
        np.interp(frame_indices, frame_indices[is_valid], column[is_valid]) for column in vectors.T
    ]
    return np.stack(columns, axis=1, dtype=np.float32)
