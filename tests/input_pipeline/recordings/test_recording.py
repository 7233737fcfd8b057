import numpy as np

from input_pipeline.recordings.inputs import open_recording


def test_sample_frames_long_recording_is_sampled_uniformly():
    frames = np.arange(200, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    samples = open_recording(frames).sample_frames(8)
    assert [pixels[0, 0] for pixels in samples] == list(range(0, 200, 16))
