import numpy as np
import pytest


@pytest.fixture
def random_frames():
    """Twenty frames of uniform noise, at the encoders' input size."""
    return np.random.default_rng(0).integers(0, 256, (20, 50, 60), np.uint8)
