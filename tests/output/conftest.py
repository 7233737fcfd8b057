import av
import numpy as np
import pytest

from daft_jax.corpus.tracing import trace
from daft_jax.tracking.settings import TraceSettings
from tests.helpers import make_tongue_frame, write_textgrid


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Thirty traced frames at 50 Hz, with audio, a scale and labels. Frame 20 is blank."""
    directory = tmp_path_factory.mktemp("results")
    frames = [make_tongue_frame(index / 50, index)[0] * (index != 20) for index in range(30)]
    np.save(directory / "talk.npy", frames)
    with av.open(str(directory / "talk.wav"), "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        tone = av.AudioFrame.from_ndarray(
            (9000 * np.sin(np.arange(8000) / 3)).astype(np.int16)[None], "s16", "mono"
        )
        tone.sample_rate = 8000
        container.mux(stream.encode(tone))
    write_textgrid(directory / "talk.TextGrid", [(0, 0.29, "$a^$"), (0.29, 10, "</script><b>ʃ")])
    settings = TraceSettings(
        mm_per_px=0.5, origin=(160, 222), frame_rate=50, time_offset=0.1, tiers=("phones",)
    )
    return trace(directory / "talk.npy", directory / "talk.csv", settings=settings)


@pytest.fixture(scope="session")
def contours(results):
    return results.contours(results.choose(None))
