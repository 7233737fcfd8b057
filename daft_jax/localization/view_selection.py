"""Select the view through which a network sees an image, and map its logits back to the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daft_jax.inference.predictor import Predictor
from daft_jax.localization.scenes import find_still_scenes
from daft_jax.localization.view_search import TipSide, ViewSearch
from input_pipeline.geometry.view import Size, View
from input_pipeline.recordings.scans import compute_roi_view
from input_pipeline.settings import DataConfig

FRAMES_PER_CHUNK = 128
STILLS_PER_CHUNK = 32  # smaller, because still images stay in memory at full resolution


@dataclass(frozen=True)
class ViewSelector:
    """Selects views as in the model's training: the full frame, or a crop around the tongue.

    Attributes:
        predictor: The model whose `data.view` setting determines the view.
        roi: The region to which views are confined.
        tip: The side of the frame that the tongue tip is on, if known.
    """

    predictor: Predictor
    roi: View | None = None
    tip: TipSide | None = None

    @property
    def data_config(self) -> DataConfig:
        return self.predictor.model.config.data

    def select_still_views(
        self, stills: Sequence[np.ndarray], fixed_views: Sequence[View] | None = None
    ) -> list[View]:
        """Return one view per still image. The images may come from different scanners.

        A model with `data.view == "frame"` uses `fixed_views` if they are provided, for example
        the view of the volume that the images are slices of.
        """
        if self.data_config.view == "frame":
            return list(fixed_views or map(self.get_fixed_view, stills))
        view_search = ViewSearch(self.predictor, roi=self.roi, tip=self.tip)
        return [scene.view for scene in find_still_scenes(stills, view_search)]

    def get_fixed_view(self, pixels: np.ndarray) -> View:
        view = self.roi or compute_roi_view(pixels[None], self.data_config, "the frame")
        return replace(view, mirrored=self.tip == "left")


def to_class_map(logits: np.ndarray, view: View, frame_size: Size) -> np.ndarray:
    """Convert logits `[height, width, classes]` in input space to class indices in frame space.

    Pixels outside `view` get class 0, the background.
    """
    class_map, max_logits = np.zeros(frame_size, np.uint8), np.zeros(frame_size, np.float32)
    for class_index, class_logits in enumerate(np.moveaxis(logits, -1, 0), 1):
        frame_logits = view.paste_into_frame(
            np.ascontiguousarray(class_logits), frame_size, fill_value=-1
        )
        np.putmask(class_map, frame_logits > max_logits, class_index)
        np.maximum(max_logits, frame_logits, out=max_logits)
    return class_map
