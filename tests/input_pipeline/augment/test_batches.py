import chex
import numpy as np
import pytest

from daft_jax.config import load_config
from input_pipeline.annotations.labels import read_labelled_frames
from input_pipeline.augment.batches import TrainingBatches, close_streams
from input_pipeline.augment.sources import CanvasSource
from input_pipeline.datasets.example_store import ExampleStore
from input_pipeline.datasets.examples import (
    iter_padded_batches,
    make_canvas,
    make_example,
    pack_canvas,
    read_samples,
)
from input_pipeline.settings import AugmentConfig, DataConfig
from input_pipeline.utils.fingerprints import compute_short_hash

SIZE = (64, 96)
DATA_CONFIG = DataConfig(size=SIZE)


@pytest.fixture(scope="module")
def frames(labels):
    return read_labelled_frames(labels)


@pytest.fixture(scope="module")
def canvases(frames):
    canvas_list = [make_canvas(sample, DATA_CONFIG) for sample in read_samples(frames, DATA_CONFIG)]
    return {key: np.stack([canvas[key] for canvas in canvas_list]) for key in canvas_list[0]}


def make_batches(canvases, augment, batch_size, seed=0, shard=(0, 1)):
    rows = [dict(zip(canvases, row, strict=True)) for row in zip(*canvases.values(), strict=True)]
    store = ExampleStore(compute_short_hash(canvases["image"].tobytes()), map(pack_canvas, rows))
    return TrainingBatches(
        CanvasSource(store), SIZE, augment, batch_size=batch_size, seed=seed, shard=shard
    )


def test_batch_depends_only_on_seed_and_step(canvases):
    def make_tracker_batches(seed):
        return make_batches(canvases, load_config("daft-tracker").augment, 32, seed)

    stream = make_tracker_batches(0)(0)
    first_batch, second_batch = next(stream), next(stream)
    chex.assert_shape([first_batch["image"], first_batch["mask"]], (32, *SIZE, 1))
    chex.assert_trees_all_equal(next(make_tracker_batches(0)(1)), second_batch)
    assert (next(make_tracker_batches(1)(0))["image"] != first_batch["image"]).mean() > 0.3
    assert not first_batch["present"].all()
    assert not first_batch["mask"][~first_batch["present"]].any()


def test_host_shards_concatenate_to_single_host_batch(canvases):
    augment = AugmentConfig(zoom=0.3, speckle=0.3, no_tongue=0.5, untouched=0.5)
    shards = [
        next(make_batches(canvases, augment, 6, shard=(host_index, 3))()) for host_index in range(3)
    ]
    global_batch = {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}
    chex.assert_trees_all_equal(global_batch, next(make_batches(canvases, augment, 6)()))


def test_pass_without_augmentation_yields_every_example_once(frames, canvases):
    batch = next(make_batches(canvases, AugmentConfig(), len(frames))())
    for sample in read_samples(frames, DATA_CONFIG):
        example = make_example(sample, SIZE, DATA_CONFIG.band_px)
        (row,) = np.flatnonzero(
            np.abs(batch["landmarks"] - example["landmarks"]).max(axis=(1, 2)) < 1e-3
        )
        assert np.abs(batch["image"][row].astype(int) - example["image"]).mean() < 4
        assert batch["mask"][row].mean() == pytest.approx(example["mask"].mean(), rel=0.1)


def test_untouched_fraction_matches_unaugmented_examples(canvases):
    clean_images, mixed_images = (
        next(make_batches(canvases, augment, 8)())["image"]
        for augment in (AugmentConfig(), AugmentConfig(zoom=0.5, gamma=0.5, untouched=0.25))
    )
    assert (clean_images == mixed_images).all(axis=(1, 2, 3)).tolist() == [False] * 6 + [True] * 2


def test_warp_keeps_images_masks_and_landmarks_aligned(canvases):
    augment = AugmentConfig(
        rotation_degrees=30,
        flip_horizontal=0.5,
        flip_vertical=0.5,
        zoom=0.3,
        stretch=0.1,
        shift=0.1,
        elastic=0.04,
        deformations=(0.03, 0.03),
    )
    batch = next(make_batches(canvases | {"image": canvases["mask"] * 255}, augment, 32)())
    np.testing.assert_array_equal(batch["image"], batch["mask"] * 255)
    x, y = np.moveaxis(np.rint(batch["landmarks"][:, :11]).astype(int), -1, 0)
    assert batch["mask"][np.arange(32)[:, None], y, x].all()
    np.testing.assert_array_equal(batch["mirrored"], x[:, 0] > x[:, -1])


def test_intensity_jitter_applies_one_transform_per_image(canvases):
    colour_images = np.broadcast_to(
        np.array([60, 100, 140], np.uint8), (*canvases["image"].shape[:3], 3)
    )
    augment = AugmentConfig(brightness=0.5, saturation=0.5)
    batch = next(make_batches(canvases | {"image": colour_images}, augment, 64)())
    red, green, blue = batch["image"][:, 9, 9].T
    has_same_hue = np.abs(blue / red - 140 / 60) < 0.06
    has_same_luma = np.abs(0.299 * red + 0.587 * green + 0.114 * blue - 92.6) < 1
    assert (has_same_hue | has_same_luma).all()
    assert min((~has_same_hue).sum(), (~has_same_luma).sum()) > 10


def test_iter_padded_batches_gives_padding_zero_weight():
    batches = list(iter_padded_batches([{"x": np.array(n)} for n in range(5)], 4))
    assert [batch["weight"].tolist() for batch in batches] == [[1, 1, 1, 1], [1, 0, 0, 0]]


def test_close_streams_ends_open_pipelines(canvases):
    """A pipeline that outlived the interpreter's threads would block the process's exit."""
    stream = make_batches(canvases, AugmentConfig(), 2)(0)
    next(stream)
    close_streams()
    assert next(stream, None) is None
