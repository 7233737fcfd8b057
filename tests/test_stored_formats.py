"""Files that a release stored open in every later one. fixtures/README.md lists them."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import polars as pl
import pytest
from flax import linen as nn
from PIL import Image
from polars.testing import assert_frame_equal

from daft_jax import (
    InputError,
    Predictor,
    apply_corrections,
    fit,
    load_model,
    load_results,
    read_table,
)
from daft_jax.review.agreement import compute_agreements
from daft_jax.review.snapshot import TableSnapshot
from tests.helpers import FIXTURE_DIRECTORY, assert_close, make_tongue_frame, write_textgrid


@pytest.fixture
def release_0_2(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / "format-1", tmp_path / "stored")


@pytest.fixture
def release_0_3(tmp_path, monkeypatch):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "release-0.3", tmp_path / "stored")
    monkeypatch.chdir(directory / "study")
    return directory


def test_model_of_0_2_predicts_stored_logits(release_0_2):
    images = make_tongue_frame()[0][None, 70:86, 150:166, None]
    logits = Predictor(load_model(release_0_2 / "run"))(images)["mask"]
    assert_close(logits, np.load(release_0_2 / "mask.npy"))


def test_results_of_0_2_open_and_accept_corrections(release_0_2):
    results, expected = load_results(release_0_2 / "out.csv"), pl.read_csv(release_0_2 / "out.csv")
    actual = read_table(results).drop("seen")
    np.testing.assert_allclose(actual[:, 1:9], expected[:, 1:9], atol=1e-3)
    corrected = apply_corrections(
        results, [release_0_2 / "clip.corrections.json"], release_0_2 / "new.csv"
    )
    assert read_table(corrected)["x_px"].null_count() == 100


def test_model_of_0_3_predicts_stored_logits(release_0_3):
    images = np.asarray(Image.open(release_0_3 / "dataset/images/case0.png"))[None, ..., None]
    logits = Predictor(load_model(release_0_3 / "run"))(images)["mask"]
    assert_close(logits, np.load(release_0_3 / "expected/logits.npy"))


def test_train_resumes_run_of_0_3_with_same_losses(release_0_3, cli, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.chdir(release_0_3)
    status, _, stderr = cli(
        "train", "--config", "config.yaml", "--data", "dataset", "-o", "run", "--set", "epochs=2"
    )
    assert status == 0, stderr
    actual, expected = map(pl.read_csv, ["run/history.csv", "expected/resumed_history.csv"])
    assert actual["seconds"][0] == expected["seconds"][0]  # the first epoch was not repeated
    losses = ["train_loss", "validation_loss"]
    assert_frame_equal(actual[losses], expected[losses], rel_tol=1e-3)


def test_fit_resumes_checkpoint_of_0_3_with_same_variables(release_0_3):
    images = np.linspace(0, 1, 32, dtype=np.float32).reshape(2, 4, 4, 1)
    variables, history = fit(
        nn.Dense(1),
        [{"image": images, "mask": images[..., 0] > 0.5}],
        loss=lambda outputs, batch: ((outputs - batch["mask"][..., None]) ** 2).mean((1, 2, 3)),
        learning_rate=0.1,
        epochs=2,
        folder=release_0_3 / "fit",
    )
    assert history[0].seconds == pytest.approx(0.8182897739998225)  # restored, not repeated
    expected = {"bias": np.float32([0.1971405]), "kernel": np.float32([[0.28100628]])}
    chex.assert_trees_all_close(variables["params"], expected, rtol=1e-4)


def test_study_of_0_3_reads_as_its_stored_table(release_0_3):
    results = load_results("contours.parquet")
    assert results.corrected_frames(results.choose("first")) == [0, 1, 2, 3]
    assert_frame_equal(read_table(results), pl.read_parquet("contours.parquet"), abs_tol=1e-3)


@pytest.mark.parametrize("retrace", [False, True])
def test_study_of_0_3_keeps_corrections_markings_and_exclusions(release_0_3, cli, retrace):
    if retrace:
        assert cli("trace", "--manifest", "manifest.csv", "-o", "contours.parquet")[0] == 0
    options = ["--by", "measures", "--at", "start", "--at", "end"]
    assert cli("tokens", "contours.parquet", *options, "-o", "tokens.csv")[0] == 0
    assert cli("export", "contours.parquet", "--format", "landmarks", "-o", "landmarks.csv")[0] == 0
    assert "cough" in pl.read_csv("tokens.lost.csv").write_csv()
    for name in ("tokens.csv", "landmarks.csv"):
        actual, expected = pl.read_csv(name), pl.read_csv(release_0_3 / "expected" / name)
        if retrace:  # uncorrected frames depend on the bundled weights
            actual, expected = (
                table.filter(source="first.mp4").drop("^pc.$") for table in (actual, expected)
            )
        assert_frame_equal(actual, expected, abs_tol=2e-3)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_study_of_0_3_follows_textgrid_and_detects_edited_manifest(release_0_3, has_metadata):
    if not has_metadata:
        shutil.rmtree(".daft-jax")
    write_textgrid(Path("second.TextGrid"), [(0, 0.08, "u")])
    assert set(read_table("contours.parquet").filter(source="second.mp4")["phones"]) == {"u"}
    Path("manifest.csv").write_text(Path("manifest.csv").read_text().replace("s1", "ann"))
    with pytest.raises(InputError, match=r"manifest\.csv appears to be its manifest"):
        load_results("contours.parquet")


def test_journal_of_0_3_keeps_conflict_and_second_rater(release_0_3):
    results = load_results("contours.parquet")
    correction = results.read_corrections(results.choose("first"))[2]
    assert (correction.saved_ms, correction.conflicting_correction.saved_ms) == (4000, 3000)
    (expected,) = json.loads((release_0_3 / "expected/agreement.json").read_text())
    (actual,) = compute_agreements(TableSnapshot(results))
    assert (actual.rater, actual.frame_count) == (expected["rater"], expected["frames"])
    # 0.3.0 matched the raters' seen points by index, not by position.
    assert actual.mean_mm == pytest.approx(0.679, abs=5e-4)
    expected_mm_per_px = expected["mean_mm"] / expected["mean_px"]
    assert actual.mean_mm == pytest.approx(expected_mm_per_px * actual.mean_px)


def test_corrections_file_of_0_3_reproduces_corrected_contours(release_0_3, cli):
    assert cli("trace", "first.mp4", "-o", "fresh.csv")[0] == 0
    corrected = apply_corrections(load_results("fresh.csv"), ["first.corrections.json"], "new.csv")
    columns = ["frame", "x_px", "y_px", "confidence", "seen"]
    expected = pl.read_parquet("contours.parquet").filter(source="first.mp4")
    assert_frame_equal(read_table(corrected)[columns], expected[columns], abs_tol=1e-3)


@pytest.mark.parametrize(
    ("file_name", "path", "load"),
    [("run/model.json", "run", load_model), ("out.csv.daft/record.json", "out.csv", load_results)],
)
def test_load_newer_or_damaged_file_raises(release_0_2, file_name, path, load):
    (release_0_2 / file_name).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        load(release_0_2 / path)
    (release_0_2 / file_name).write_text("{")
    with pytest.raises(InputError, match="damaged"):
        load(release_0_2 / path)
