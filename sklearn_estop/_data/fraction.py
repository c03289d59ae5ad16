"""What `validation_fraction="auto"` holds out."""

import numpy as np

from .sample import Sample

_SHARE = 0.15
_LARGE_FROM_ROWS = 100_000
_ROWS_OF_A_CLASS = 500


def auto_fraction(sample: Sample, classifies: bool) -> float:
    """On large data the count grows only with the fourth root of the rows, as checks cost time."""
    sample = sample.without_weightless_rows()
    y, weight = sample.y, sample.weight
    # Unequal weights leave fewer rows that count.
    n_rows = len(y) if weight is None else weight.sum() ** 2 / np.square(weight).sum()
    if n_rows <= _LARGE_FROM_ROWS:
        return _SHARE
    share = _SHARE * (n_rows / _LARGE_FROM_ROWS) ** -0.75
    if classifies and sample.knows_y and not sample.by_position:
        counts = np.bincount(y) if y.ndim == 1 else (y == 1).sum(axis=0)
        share = max(share, _ROWS_OF_A_CLASS / counts[counts > 0].min(initial=len(y)))
    return float(min(share, _SHARE))
