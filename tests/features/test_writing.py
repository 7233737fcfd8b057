"""Tests of the feature files. Kaldi files are read with kaldi_native_io, a port of Kaldi's I/O."""

import shutil

import kaldi_native_io
import numpy as np
import polars as pl
import pytest

from daft_jax.features.writing import reserve_feature_outputs, write_features
from input_pipeline.errors import InputError
from input_pipeline.recordings.inputs import open_recording

DCT_OPTIONS = {"model": "dct", "roi": (0, 0, 60, 50), "deltas": True, "frame_rate": 60}
# Each utterance's Kaldi key, in bytewise order, with its path and its frame count.
UTTERANCES = {
    "B": ("B.npy", 7),
    "a10": ("a10.npy", 20),
    "a2": ("a2.npy", 2),
    "day_1_a2": ("day 1/a2.npy", 5),
    "ö_b": ("ö b.npy", 11),
}


def read_kaldi_table(reader_type, rspecifier):
    with reader_type(rspecifier) as reader:
        return {key: array.copy() for key, array in reader}  # the reader reuses its buffer


@pytest.fixture(scope="module")
def kaldi_directory(tmp_path_factory):
    """A directory with all utterances in `feats.ark`, and each one in `KEY.npy`."""
    input_directory, output_directory = map(tmp_path_factory.mktemp, ("utterances", "kaldi out"))
    rng = np.random.default_rng(0)
    for key, (name, frame_count) in UTTERANCES.items():
        (path := input_directory / name).parent.mkdir(exist_ok=True)
        np.save(path, rng.integers(0, 256, (frame_count, 50, 60), np.uint8))
        assert not write_features(path, output_directory / f"{key}.npy", **DCT_OPTIONS)
    paths = [input_directory / name for name, _ in reversed(UTTERANCES.values())]
    assert not write_features(paths, output_directory / "feats.ark", **DCT_OPTIONS)
    return output_directory


@pytest.mark.parametrize("table_type", ["ark", "scp"])
def test_write_kaldi_sequential_read_matches_numpy_output(kaldi_directory, table_type):
    matrices = read_kaldi_table(
        kaldi_native_io.SequentialFloatMatrixReader,
        f"{table_type}:{kaldi_directory / f'feats.{table_type}'}",
    )
    assert list(matrices) == list(UTTERANCES)
    for key, (_, frame_count) in UTTERANCES.items():
        assert matrices[key].shape == (frame_count, 90)
        expected = np.load(kaldi_directory / f"{key}.npy")
        np.testing.assert_array_equal(matrices[key], expected, strict=True)


# With the option `s`, Kaldi relies on the keys being sorted, and fails if they are not.
@pytest.mark.parametrize("table_type", ["ark", "scp"])
def test_write_kaldi_sorted_random_access_matches_numpy_output(kaldi_directory, table_type):
    rspecifier = f"{table_type},s:{kaldi_directory / f'feats.{table_type}'}"
    with kaldi_native_io.RandomAccessFloatMatrixReader(rspecifier) as reader:
        for key in reversed(UTTERANCES):
            np.testing.assert_array_equal(reader[key], np.load(kaldi_directory / f"{key}.npy"))


def test_write_kaldi_times_archive_matches_numpy_output(kaldi_directory):
    times_s = read_kaldi_table(
        kaldi_native_io.SequentialDoubleVectorReader, f"ark:{kaldi_directory / 'feats.times.ark'}"
    )
    assert list(times_s) == list(UTTERANCES)
    for key, actual in times_s.items():
        expected = np.load(kaldi_directory / f"{key}.times.npy")
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_features_command_all_formats_contain_same_vectors_and_times(cli, clip, tmp_path):
    video = shutil.copy(clip, tmp_path / "ö b.mp4")
    options = ["-o", tmp_path / "f.npy", "--denoised", tmp_path / "d.mp4"]
    assert cli("features", video, *options)[0] == 0
    vectors, times_s = np.load(tmp_path / "f.npy"), np.load(tmp_path / "f.times.npy")
    assert vectors.shape == (40, 30)
    np.testing.assert_allclose(times_s, np.arange(40) / 60, atol=1e-4)
    np.testing.assert_allclose(open_recording(tmp_path / "d.mp4").read_times(), times_s, atol=1e-4)

    (broken_video := tmp_path / "broken.mp4").touch()
    for suffix in ("parquet", "ark"):
        status, _, stderr = cli("features", video, broken_video, "-o", tmp_path / f"f.{suffix}")
        assert (status, "broken.mp4" in stderr) == (1, True)
    table = pl.read_parquet(tmp_path / "f.parquet")
    np.testing.assert_allclose(table[:, 2:], np.c_[times_s, vectors], atol=1e-5)
    kaldi_vectors = read_kaldi_table(
        kaldi_native_io.SequentialFloatMatrixReader, f"ark:{tmp_path / 'f.ark'}"
    )
    kaldi_times_s = read_kaldi_table(
        kaldi_native_io.SequentialDoubleVectorReader, f"ark:{tmp_path / 'f.times.ark'}"
    )
    np.testing.assert_allclose(kaldi_vectors["ö_b"], vectors, atol=1e-5)
    np.testing.assert_array_equal(kaldi_times_s["ö_b"], times_s)


def test_features_command_earlier_output_and_oversized_roi_give_same_vectors(
    cli, tmp_path, random_frames
):
    np.save(tmp_path / "frames.npy", random_frames)
    for name, roi in [("a", "10,10,50,40"), ("b", "10,10,600,500")]:
        command = ["features", tmp_path, "--model", "dct", "--roi", roi, "--frame-rate", 10]
        assert cli(*command, "-o", tmp_path / f"{name}.npy")[0] == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "b.times.npy"), np.arange(20) / 10)


def test_features_command_invalid_arguments_writes_nothing(cli, clip, tmp_path, random_frames):
    np.save(frames_path := tmp_path / "frames.npy", random_frames)
    for arguments, expected_message in [
        ([frames_path, "-o", frames_path], "one of the inputs"),
        ([frames_path, clip, "-o", tmp_path / "f.npy"], "hold one"),
        ([clip, "-o", tmp_path / "f.txt"], "must end in"),
        (["no.mp4", "nor.mp4", "-o", tmp_path / "f.ark"], "no recording could be read"),
        ([clip, "-o", tmp_path / "f.npy", "--model", "dtc"], "landmarks, dct"),
    ]:
        status, _, stderr = cli("features", *arguments)
        assert (status, expected_message in stderr) == (1, True), stderr
    assert list(tmp_path.iterdir()) == [frames_path]


def test_trace_command_encoder_model_suggests_features_command(cli, clip, tmp_path):
    assert "use `features`" in cli("trace", clip, "-o", tmp_path / "t.csv", "--model", "dcae")[2]


@pytest.mark.parametrize("name", ["a.times.npy", "frames.npy"])
def test_reserve_feature_outputs_path_of_times_or_denoised_frames_raises(tmp_path, name):
    for _ in range(2):  # repeating the same call is allowed
        outputs, denoised_output = reserve_feature_outputs(
            [], tmp_path / "a.npy", tmp_path / "frames.npy"
        )
        for output in (*outputs, denoised_output):
            output.write_bytes(b"earlier")
    with pytest.raises(InputError, match="other output"):
        reserve_feature_outputs([], tmp_path / name, None)
