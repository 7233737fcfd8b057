import polars as pl

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.sampling import sample
from daft_jax.analysis.selection import Selection
from daft_jax.results.markings import Markings
from daft_jax.results.voice_activity import CACHE_FILENAME
from daft_jax.review.queues import QueueRequest, build_queue
from daft_jax.review.snapshot import TableSnapshot
from tests.studies import make_arc, make_recording, make_results, to_pixels


def test_sample_with_mixed_time_points_selects_expected_frames(ramp_results):
    Markings(ramp_results).mark(ramp_results.choose(None), "palate", to_pixels(make_arc(70)))
    time_points = [0.25, "start-50ms", "end", 2, "constriction"]
    times = sample(Study(ramp_results), Selection(labels=["a"]), time_points).times
    assert times["time_point", "frame"].rows() == [
        ("0.25", 35),
        ("start-50ms", 25),
        ("end", 49),
        ("0.75", 45),
        ("constriction", 49),
    ]


def test_tokens_command_with_lost_tokens_reports_reasons(cli, ramp_results, tmp_path):
    assert cli("mark", ramp_results.table, "--exclude", "a:1", "--reason", "cough")[0] == 0
    _, summary, _ = cli("tokens", ramp_results.table, "--at", 3, "-o", tmp_path / "k.csv")
    assert pl.read_csv(tmp_path / "k.lost.csv")["speaker", "label", "reason"].rows() == [
        ("ann", "a", "excluded: cough"),
        ("ann", "t", "fewer frames than time points"),
        ("ann", "k", "no frame"),
    ]
    assert "1 excluded: cough" in summary
    assert len(pl.read_csv(tmp_path / "k.csv")) == 2 * 3 * 11


def test_sample_with_missing_clip_and_no_cached_speech_interval_loses_token(tmp_path):
    results = make_results(
        tmp_path,
        make_recording("a", [50] * 100, [(0.1, 0.3, "k")], speaker="ann"),
        make_recording("b", [50] * 100, speaker="ann"),
    )
    (results.directory / CACHE_FILENAME).unlink()
    losses = sample(Study(results)).tabulate_losses()
    assert losses["token", "reason"].rows() == [("b:0", "its recording is missing or has changed")]


def test_sample_with_midpoints_between_frames_matches_review_queue(tmp_path):
    intervals = [(start / 100, (start + 5) / 100, "a") for start in range(0, 95, 5)]
    results = make_results(
        tmp_path, make_recording("a", [50] * 90), make_recording("b", [50] * 100, intervals)
    )
    queue = build_queue(TableSnapshot(results), QueueRequest("label"))
    assert [item.frame_index for item in queue] == sample(Study(results)).times["frame"].to_list()
