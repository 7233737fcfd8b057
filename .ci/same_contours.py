"""Fail unless two tables have contours for the same frames, within a hundredth of a pixel."""

import sys

import polars as pl
from polars.testing import assert_frame_equal

actual, expected = (pl.read_csv(path) for path in sys.argv[1:])
assert actual["x_px"].count(), "no frame has a contour"
assert_frame_equal(actual, expected, rel_tol=0, abs_tol=0.01)
