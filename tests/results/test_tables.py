import pytest

from daft_jax.results.table_io import escape_formula


@pytest.mark.parametrize("text", ["=A1", "@SUM(A1)", "@a|b!c", "@a+1", "+1+1", " -2+3"])
def test_escape_formula_prefixes_apostrophe(text):
    assert escape_formula(text) == f"'{text}"
