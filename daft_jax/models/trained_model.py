"""The `Model` container. This module must not import Flax, which cached programs do not need."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from daft_jax.config import Config
from input_pipeline.settings import ConfigSection

# Equal variables compute different logits in weight formats 1 and 2, so their digests must differ.
DIGEST_SALT = b"format 2"


class Calibration(ConfigSection, frozen=True):
    """A tracker's error calibration, fitted on held-out frames.

    The defaults apply to a model that has no stored calibration.

    Attributes:
        offset: The intercept in `log(mean error) = offset + slope * log_error`.
        slope: The slope in the same equation.
        min_confidence: Frames with a lower confidence are rejected.
        frame_count: The number of frames that the calibration was fitted on.
        spacing: The typical labelled position of each surface landmark, as a fraction of the
            surface's length.
    """

    offset: float = 0.0
    slope: float = 1.0
    min_confidence: float = msgspec.field(default=0.44, name="least_confidence")
    frame_count: int = msgspec.field(default=0, name="frames")
    spacing: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Model:
    """A network's config and trained variables.

    Attributes:
        config: The config that describes the network.
        variables: The Flax collections `params` and `batch_stats`.
        name: The name or path that the model was loaded from.
        split: The data split that the training run recorded in `split.json`, if any.
        folder: The directory that the model was loaded from, if any.
        calibration: The mapping from a tracker's predicted errors to confidences.
        digest_aliases: The `digest` that an earlier release computed for this model, keyed by the
            hash of its migrated variables. It has no effect once the variables change.
    """

    config: Config
    variables: dict[str, Any]
    name: str = "unsaved"
    split: Mapping[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    calibration: Calibration = field(default_factory=Calibration)
    digest_aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """A hash of the variables, which identifies the model in stored results."""
        digest = hash_variables(self.variables)
        return self.digest_aliases.get(digest, digest)

    def get_split_entries(self, key: str) -> set[str]:
        """Return one list from `split` as a set.

        Args:
            key: The list's name, such as `train`, `validation`, `test` or `train_files`.

        Returns:
            The entries, or an empty set if the run did not record that list.
        """
        return set(self.split.get(key, ()))


def hash_variables(variables: Mapping[str, Any], salt: bytes = DIGEST_SALT) -> str:
    digest = hashlib.sha256(salt)
    for leaf in jax.tree.leaves(variables):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()[:16]


def make_blank_images(config: Config, batch_size: int = 1) -> np.ndarray:
    return np.zeros((batch_size, *config.data.size, config.data.channels), np.uint8)
