import numpy as np
import pytest

from input_pipeline.utils.delimited_text import parse_number, split_rows


def test_parse_number_decimal_point_or_comma_round_trips():
    rng = np.random.default_rng(0)
    for expected in (rng.normal(size=200) * 10.0 ** rng.integers(-8, 9, 200)).tolist():
        assert parse_number(repr(expected), "") == expected
        assert parse_number(repr(expected).replace(".", ","), "") == expected


@pytest.mark.parametrize(
    ("text", "delimiter", "expected"),
    [
        ('"a,x\n"e,y\n', ",", [['"a', "x"], ['"e', "y"]]),
        ('x,"a\n', ",", [["x", '"a']]),
        ('x, "a" \ny,"""e,\nf"', ",", [["x", "a"], ["y", '"e,\nf']]),
        ('"a\tb"\n', "\t", [['"a', 'b"']]),
        ('x\t"a"\n', "\t", [["x", '"a"']]),
        ('"x"\t"a"\n', "\t", [["x", "a"]]),
        ('x\t"""a"\n', "\t", [["x", '"a']]),
    ],
)
def test_split_rows_quotes_delimit_only_valid_csv_cells(tmp_path, text, delimiter, expected):
    assert [cells for _, cells in split_rows(text, delimiter, tmp_path)] == expected
