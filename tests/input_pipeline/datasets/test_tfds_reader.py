import chex
import numpy as np
import pytest
import tensorflow_datasets as tfds

from daft_jax.training.data import build_training_data, open_data_source
from input_pipeline.errors import InputError
from tests.helpers import load_tiny_config


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DAFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Squares(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """RGB images of several sizes, whose white top half has the label 7 in the mask."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "mask": tfds.features.Image(shape=(None, None, 1)),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for size in range(40, 60, 2):
            top_half = (np.indices((size, size, 1))[0] < size // 2).astype(np.uint8)
            yield size, {"image": 255 * top_half.repeat(3, -1), "mask": 7 * top_half}


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    builder = Squares(data_dir=tmp_path / "tfds")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder


def test_dataset_by_name_trains_and_resumes_in_same_order(squares):
    source = open_data_source(load_tiny_config("unet", "data.classes=auto"), "tfds:squares")
    data = build_training_data(source)
    assert (source.config.data.classes, data.steps_per_epoch) == ((7,), 2)
    (validation,) = data.validation
    chex.assert_shape(validation["image"], (2, 32, 24, 1))
    np.testing.assert_array_equal(validation["mask"], validation["image"] > 127)
    stream = data.batches(0)
    chex.assert_trees_all_equal([next(stream) for _ in range(4)][-1], next(data.batches(3)))


def test_dataset_by_directory_yields_encoder_frames(squares):
    source = open_data_source(load_tiny_config("dcae"), f"tfds:{squares.data_dir}")
    chex.assert_shape(source.load_frames("train"), (8, 30, 20, 1))


@pytest.mark.parametrize(
    ("config", "name", "message"),
    [("daft-tracker", "squares", "needs landmarks"), ("unet", "circles", "no prepared")],
)
def test_dataset_missing_or_unlabelled_raises(squares, config, name, message):
    with pytest.raises(InputError, match=message):
        open_data_source(load_tiny_config(config), f"tfds:{name}")
