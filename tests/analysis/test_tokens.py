import collections
import wave
from copy import replace

import numpy as np
import polars as pl
import pytest

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.sampling import sample
from daft_jax.analysis.tokens import list_tokens
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.utils.fingerprints import get_file_fingerprint
from tests.studies import make_recording, make_results


def test_list_tokens_after_recording_is_deleted_uses_cached_speech_interval(tmp_path):
    result, contours = make_recording("a", [50] * 100)
    (path := tmp_path / "a.npy").touch()
    result.path, result.fingerprints = str(path), [get_file_fingerprint(path)]
    with wave.open(str(tmp_path / "a.wav"), "wb") as wav:
        wav.setparams((1, 2, 8000, 0, "NONE", ""))
        wav.writeframes(np.pad(9000 * np.sin(np.arange(1600)), (800, 5600)).astype("<i2").tobytes())
    results = make_results(tmp_path, (result, contours))
    (token,) = list_tokens(results)
    path.unlink()
    assert token.interval[:2] == pytest.approx((0.1, 0.3), abs=0.011)
    assert list_tokens(results) == [token]


@pytest.fixture
def lossy_results(tmp_path):
    """A usable recording, one without its tier, one with an empty tier, and three failures."""
    phones = [(0.1, 0.2, "a"), (0.2, 0.3, "i")]
    recordings = [make_recording(name, [50] * 40, phones, speaker="ann") for name in "abc"]
    recordings[1][0].tiers = {"words": [Interval(0.1, 0.3, "ai")]}
    recordings[2][0].tiers = {"phones": []}
    results = make_results(tmp_path, *recordings)
    for name, intervals, columns in [
        ("labelled", phones, {"speaker": "ann"}),
        ("clip", [], {"speaker": "bo", "label": "i"}),
        ("unknown", [], {}),
    ]:
        failed = replace(make_recording(name, [], intervals, **columns)[0], file_stem="")
        results.record.failed_results.append(failed)
        results.record.failed[failed.source] = "no frames"
    results.save_record()
    return results


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ([], ["b:0", "c:0", "labelled:0", "labelled:1", "clip:0", "unknown:0"]),
        (["--label", "a"], ["b:0", "labelled:0", "unknown:0"]),
        (["--pattern", "i", "--speaker", "ann"], ["b:0", "labelled:1", "unknown:0"]),
    ],
)
def test_tokens_with_failed_or_unlabelled_recordings_reports_them_as_lost(
    cli, lossy_results, options, expected_names
):
    table, output = lossy_results.table, lossy_results.table.with_stem("o")
    assert cli("tokens", table, "--tier", "phones", *options, "-o", output)[0] == 0
    losses = pl.read_csv(output.with_suffix(".lost.csv"))
    assert losses["token"].to_list() == expected_names
    assert losses["reason"][[0, -1]].to_list() == [
        "not traced with the tier 'phones'",
        "not traced: no frames",
    ]


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        (["gestures", "--landmark", "tongueDorsum1", "--textgrids", "grids"], ".csv"),
        (["plot"], ".svg"),
        (["plot", "--kind", "trajectories", "--landmark", "tongueDorsum1"], ".svg"),
        (["export", "--format", "frames"], ".csv"),
    ],
)
def test_command_with_failed_recordings_reports_them(
    cli, lossy_results, command, suffix, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = cli(*command, lossy_results.table, "-o", f"o{suffix}")
    assert (status, "not traced: no frames" in stdout + stderr) == (0, True)


def test_sample_with_overlapping_tokens_keeps_every_frame(tmp_path):
    intervals = [(0.1, 0.9, "long"), (0.2, 0.3, "short"), (0.5, 0.5, "x"), (0.5, 0.5, "y")]
    study = Study(make_results(tmp_path, make_recording("a", [50] * 100, intervals)))
    row_counts = collections.Counter(token.label for token in sample(study, at="all").tokens)
    assert row_counts == {"long": 80, "short": 10, "x": 1, "y": 1}
    assert sample(study, at=0.0).times["frame"].to_list() == [10, 20, 50, 50]
