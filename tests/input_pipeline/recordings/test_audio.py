import wave

import pytest

from input_pipeline.errors import InputError
from input_pipeline.recordings.audio import AUDIO_SAMPLE_RATE, iter_audio_frames


def test_iter_audio_frames_aaa_track_sidecar_is_read(tmp_path):
    with wave.open(str(tmp_path / "a_Track0.wav"), "w") as file:
        file.setparams((1, 2, AUDIO_SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(bytes(2000))
    assert sum(frame.samples for frame in iter_audio_frames(tmp_path / "a.ult")) == 1000


def test_iter_audio_frames_empty_sidecar_raises_with_its_name(tmp_path):
    (tmp_path / "a.wav").touch()
    with pytest.raises(InputError, match=r"a\.wav: the audio cannot be read"):
        list(iter_audio_frames(tmp_path / "a.ult"))
