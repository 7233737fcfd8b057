from input_pipeline.recordings.inputs import open_recording
from tests.input_pipeline.helpers import write_ult_phantom


def test_find_sidecar_decomposed_name_matches_composed_name(tmp_path):
    path = write_ult_phantom(tmp_path, parameter_file_name="cafe\u0301US.txt")
    assert open_recording(path.rename(tmp_path / "caf\xe9.ult")).frame_count == 3
