import numpy as np
import pytest

from daft_jax.corpus.tracing import trace
from daft_jax.tracking.settings import TraceSettings
from tests.studies import make_recording, make_results

PHONES = [(0.1, 0.3, "k"), (0.3, 0.5, "a"), (0.6, 0.62, "t"), (0.62, 0.8, "aː"), (2, 3, "k")]


@pytest.fixture(scope="session")
def gap_word_results(real_data, tmp_path_factory):
    """The traced results of a real recording of the word "gap"."""
    table_path = tmp_path_factory.mktemp("gap") / "t.csv"
    settings = TraceSettings(tiers=("segment",))
    return trace(real_data / "aaa/File156.ult", table_path, settings=settings)


@pytest.fixture
def ramp_results(tmp_path):
    """One second of `PHONES`. The radius rises from 50 mm at 10 mm/s, and is unseen below −25°."""
    result, contours = make_recording(
        "a", 50 + np.arange(100) / 10, PHONES, speaker="ann", dose="2"
    )
    contours.seen[:, :25] = contours.landmark_seen[:, :3] = False
    return make_results(tmp_path, (result, contours))
