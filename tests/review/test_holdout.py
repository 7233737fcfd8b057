from daft_jax.review.holdout import split_corrections
from daft_jax.review.snapshot import TableSnapshot


def post_corrections(client, recording_index, frame_indices, verdict="corrected"):
    for frame_index in frame_indices:
        client.post_correction(frame_index, 100, recording_index, verdict=verdict)


def list_split_frames(results):
    """Return the training and the holdout frame indices, each by recording name."""
    return [
        {recording.name: sorted(corrections) for recording, corrections in subset.items()}
        for subset in split_corrections(TableSnapshot(results))
    ]


def test_split_corrections_holds_out_entire_small_recording(client, results):
    post_corrections(client, 0, range(8))
    post_corrections(client, 1, range(4))
    post_corrections(client, 1, [9], "accepted")
    assert list_split_frames(results) == [{"talk": list(range(8))}, {"walk": list(range(4))}]


def test_split_corrections_holds_out_end_of_large_recording(client, results):
    post_corrections(client, 1, range(1, 11))
    post_corrections(client, 1, [0, 11], "accepted")
    assert list_split_frames(results) == [{"walk": list(range(9))}, {"walk": [9, 10]}]


def test_tuning_request_with_too_few_corrections_is_rejected(client):
    client.post_correction(0, 100)
    assert b"this table has 1" in client.send_request("tuning", {})[1]
