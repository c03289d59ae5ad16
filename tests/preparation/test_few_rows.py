"""A few rows are read by a shorter way than many, and must come out the same."""

import numpy as np
import pandas as pd
import pytest

from sklearn_estop import TablePreparation

GAPS = pd.DataFrame(
    {
        "number": [1.5, np.nan, 3.0],
        "flag": [True, False, True],
        "nullable": pd.array([1, None, 2], "Int64"),
        "text": ["x", None, " y"],
        "objects": [1, "a", None],
        "codes": pd.Categorical([2**60 + 1, None, 2**60]),
        "date": pd.to_datetime(["1950-01-01", None, "2020-06-01"]).tz_localize("Asia/Tokyo"),
    }
)


@pytest.mark.parametrize("copies", [1, 1000])
def test_a_row_is_prepared_alike_in_a_frame_of_any_length(copies):
    long = pd.concat([GAPS] * 7000)
    preparation = TablePreparation().fit(long[: 3 * copies])
    assert preparation.positions_["category"] == [3, 4, 5]
    expected = preparation.transform(long)
    np.testing.assert_array_equal(preparation.transform(long[:3000]), expected[:3000])
    for at in range(3):
        np.testing.assert_array_equal(preparation.transform(GAPS[at : at + 1])[0], expected[at])
