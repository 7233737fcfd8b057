"""Loading of the stored results behind a contour table."""

from pathlib import Path

from daft_jax.corpus.refresh import load_current_results
from daft_jax.results.store import Results


def load_results(table: str | Path) -> Results:
    """Load the results of a table that `trace`, `correct` or `import` wrote.

    If the manifest, a TextGrid, a parameter file or a marked scale has changed, the results and the
    table are updated. Inputs that are absent are assumed to be unchanged.

    Args:
        table: The `.csv` or `.parquet` table. Its results directory `TABLE.daft` must be beside it.

    Returns:
        The results, which read contours from disk on demand.

    Raises:
        InputError: The results are missing or damaged, or have a newer format; the table file
            was edited; or a change of an input needs tracing.
    """
    return load_current_results(table)
