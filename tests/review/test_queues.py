def test_queues_span_all_recordings_and_omit_checked_frames(client, results):
    client.post_correction(2, 100)
    assert client.fetch_queue("label", tier="phones", label="a") == [(0, 7), (1, 2), (1, 7)]
    assert client.fetch_queue("blank") == [(0, 11)]
    all_contours = [results.contours(result) for result in results.record.recordings]
    confidences = [
        all_contours[recording_index].frame_confidence[frame_index]
        for recording_index, frame_index in client.fetch_queue("confidence")
    ]
    assert confidences == sorted(confidences)
    assert len(confidences) == sum(contours.found.sum() for contours in all_contours) - 1


def test_outlier_queue_starts_with_farthest_token(client):
    client.post_correction(7, 20, recording_index=1)
    assert client.fetch_queue("outliers", layer="empty layer")[0] == (1, 7)
