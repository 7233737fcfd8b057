import json
import shutil
from pathlib import Path

import pytest

from input_pipeline.annotations.corrections import parse_corrections_file, read_corrections_file
from input_pipeline.errors import InputError
from tests.helpers import FIXTURE_DIRECTORY
from tests.input_pipeline.helpers import fuzz_text_parser

LANDMARKS = [[index, 5] for index in range(14)]


def test_read_corrections_file_mutated_file_raises_only_input_error(tmp_path):
    sample_path = FIXTURE_DIRECTORY / "format-1/clip.corrections.json"
    fuzz_text_parser(read_corrections_file, Path(shutil.copy(sample_path, tmp_path)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 4}, "format version 4, but this release reads up to 3"),
        ({"frames": {0: [[1, 2]] + [None] * 13}}, "1 landmarks on the tongue, expected at least 2"),
        ({"details": {0: {"contour": [[1, 2]] * 97 + [None] * 3}}}, "97 points, expected 100"),
    ],
)
def test_parse_corrections_file_invalid_field_reports_actual_and_expected(fields, message):
    document = {"format_version": 2, "recording": "a.mp4", "frames": {0: LANDMARKS}} | fields
    with pytest.raises(InputError, match=rf"a\.corrections\.json.*{message}"):
        parse_corrections_file(json.dumps(document), Path("a.corrections.json"), modified_ms=0)
