import numpy as np
import pytest

from input_pipeline.errors import InputError
from input_pipeline.recordings.inputs import open_recording


def test_array_recording_one_dimensional_array_reports_expected_shape():
    with pytest.raises(InputError, match="frames, height, width"):
        open_recording(np.zeros(5))
