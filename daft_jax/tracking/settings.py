"""The options of `trace`."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from input_pipeline.errors import InputError
from input_pipeline.recordings.calibrated import CalibratedRecording, check_settings_apply
from input_pipeline.recordings.inputs import Inputs, find_recordings, open_recording
from input_pipeline.recordings.recording import Recording
from input_pipeline.recordings.sidecars import find_sidecar
from input_pipeline.recordings.ult import read_valid_depth
from input_pipeline.settings import ConfigSection

type PositiveFloat = Annotated[float, Meta(gt=0, lt=1e6)]
type FiniteFloat = Annotated[float, Meta(gt=-1e9, lt=1e9)]


class TraceSettings(ConfigSection, frozen=True):
    """The options of `trace`, named after the command's flags.

    Attributes:
        roi: `(left, top, width, height)` in pixels, to which the search for the tongue is confined.
        tip: The side of the frame that the tongue tip is on. By default it is detected.
        smooth_ms: The standard deviation of the temporal smoothing window in milliseconds, up to
            500. By default contours are not smoothed.
        mm_per_px: The height of one pixel in millimetres.
        origin: The pixel `(x, y)` at the fan's apex, from which millimetres and polar coordinates
            are measured.
        depth_mm: The imaging depth that the scanner states, measured from the probe's face.
        time_offset: Seconds to add to every frame's time. The audio and the TextGrid do not move.
        frame_rate: Frames per second, for images and other inputs without timestamps.
        textgrid: The TextGrid file of a single recording. By default it is `NAME.TextGrid` next to
            each recording.
        tiers: The TextGrid tiers to read. `labels` and `at` apply to the first.
        labels: If not empty, only intervals with one of these labels are traced.
        at: The frames to trace in each interval: `"all"`, `"midpoint"`, or an integer N for the
            frames nearest the centres of N equal subintervals.
    """

    roi: tuple[int, int, int, int] | None = None
    tip: Literal["left", "right"] | None = None
    smooth_ms: Annotated[float, Meta(gt=0, le=500)] | None = None
    mm_per_px: PositiveFloat | None = None
    origin: tuple[FiniteFloat, FiniteFloat] | None = None
    depth_mm: PositiveFloat | None = None
    time_offset: FiniteFloat = 0.0
    frame_rate: PositiveFloat | None = None
    textgrid: str | None = None
    tiers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    at: Literal["all", "midpoint"] | Annotated[int, Meta(ge=1, le=1000)] | None = None

    @property
    def selects_frames(self) -> bool:
        """True if only the frames of some TextGrid intervals are traced."""
        return bool(self.labels or self.at)

    def find_recordings(self, inputs: Inputs) -> list[Path]:
        """Expand `inputs` into recordings, and check the settings against them.

        Args:
            inputs: Files, directories or glob patterns.

        Returns:
            The path of each recording.

        Raises:
            InputError: A setting applies to none of the recordings, or `textgrid` is set for more
                than one.
        """
        paths = find_recordings(inputs, group_image_sequences=bool(self.frame_rate))
        check_settings_apply(paths, **msgspec.structs.asdict(self))
        if self.textgrid and len(paths) > 1:
            raise InputError(
                f"`textgrid` applies to one recording, but there are {len(paths)}; "
                "put NAME.TextGrid next to each recording instead"
            )
        return paths

    def find_textgrid(self, path: Path) -> Path | None:
        """Find the TextGrid of a recording.

        Args:
            path: The recording.

        Returns:
            The TextGrid's path, or None if `tiers` is empty.

        Raises:
            InputError: `tiers` is set and the TextGrid does not exist.
        """
        if not self.tiers:
            return None
        textgrid_path = Path(self.textgrid) if self.textgrid else find_sidecar(path, ".TextGrid")
        if textgrid_path is None or not textgrid_path.is_file():
            expected_path = textgrid_path or path.with_suffix(".TextGrid")
            raise InputError(f"{path}: `tiers` needs {expected_path}, which is missing")
        return textgrid_path

    def without_calibration(self) -> TraceSettings:
        """Return a copy without `mm_per_px`, `origin` and `depth_mm`, which change no contour."""
        return msgspec.structs.replace(self, mm_per_px=None, origin=None, depth_mm=None)

    def assign_depth(self, paths: list[Path], *, can_override: bool = True) -> list[TraceSettings]:
        """Return the settings for each recording, without `depth_mm` where the file's is valid.

        Args:
            paths: All the recordings that these settings were given for.
            can_override: Replace the depth of `.ult` files if they are the only recordings and all
                imply one depth, since `depth_mm` can then be meant for no other file.

        Returns:
            The settings, in the order of `paths`.
        """
        depths_mm = [read_valid_depth(path) if self.depth_mm else None for path in paths]
        if can_override and len(set(depths_mm)) == 1:
            return [self] * len(paths)
        settings_without_depth = msgspec.structs.replace(self, depth_mm=None)
        return [settings_without_depth if depth_mm else self for depth_mm in depths_mm]

    def open_recording(
        self, path: Path, colour: bool = False, *, keep_embedded_scale: bool = False
    ) -> Recording:
        """Open a recording with the scale and the timing of these settings.

        Args:
            path: The recording.
            colour: Whether to read RGB frames instead of grey ones.
            keep_embedded_scale: Whether a scale stored in the file takes precedence over
                `mm_per_px`.

        Returns:
            The open recording.
        """
        return CalibratedRecording(
            open_recording(path, colour, self.depth_mm),
            mm_per_px=self.mm_per_px,
            # The scale that `depth_mm` implies for a video is known only after tracing.
            origin=None if self.depth_mm and not self.mm_per_px else self.origin,
            time_offset=self.time_offset,
            frame_rate=self.frame_rate,
            prefer_file_scale=keep_embedded_scale,
        )

    def validate(self, *, is_complete: bool = True) -> TraceSettings:
        """Check the type and range of every field.

        Args:
            is_complete: False for a manifest's defaults, whose rows may still supply `tiers`.

        Returns:
            A copy with converted types and without duplicate tiers.

        Raises:
            InputError: A field is invalid, or needs `tiers`.
        """
        try:
            settings = msgspec.convert(msgspec.structs.asdict(self), TraceSettings)
        except msgspec.ValidationError as error:
            raise InputError(f"bad setting: {str(error).replace('$.', '')}") from error
        if is_complete and (self.selects_frames or self.textgrid) and not self.tiers:
            raise InputError("`labels`, `at` and `textgrid` need `tiers` to read")
        return msgspec.structs.replace(settings, tiers=tuple(dict.fromkeys(settings.tiers)))
