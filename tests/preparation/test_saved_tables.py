"""A table as people save it gives the clean table's model, or a message that names the column."""

import datetime
import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import linear, may_not_learn, regressor

readers = pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
both_modules = pytest.mark.parametrize("module", [None, linear], ids=["built-in", "own"])

_rng = np.random.default_rng(0)
DAYS = [datetime.date(2020, 1, 1) + datetime.timedelta(int(n)) for n in _rng.permutation(900)[:60]]
NUMBERS = {
    "size": [f"{value:.2f}" for value in _rng.normal(size=60)],
    "rate": _rng.choice(["-0.5", "0.25", "1.5"], 60).tolist(),
    "member": _rng.choice(["1", "0"], 60).tolist(),
}
_prices = sum(np.array(cells, dtype=float) for cells in NUMBERS.values()) + _rng.normal(size=60) / 4
NUMBERS["price"] = [f"{price:.2f}" for price in _prices]
MIXED = NUMBERS | {
    "city": _rng.choice(["Zürich", "São Paulo", "Oslo"], 60).tolist(),
    "joined": [day.isoformat() for day in DAYS],
}


def saved(columns, **changes):
    """Write a CSV file in which a function respells each cell of a column, or a list is it."""
    columns = dict(columns)
    for name, change in changes.items():
        columns[name] = list(map(change, columns[name])) if callable(change) else change
    return pd.DataFrame(columns).to_csv(index=False)


def split_off_price(text, read):
    table = read(io.BytesIO(text.encode()))
    return table[[name for name in table.columns if name != "price"]], table["price"]


def predictions(text, read=pd.read_csv, module=None):
    X, y = split_off_price(text, read)
    return regressor(module).fit(X, y).predict(X)


def with_cell(cells, text):
    return [*cells[:5], text, *cells[6:]]


@readers
@both_modules
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + saved(NUMBERS).replace("\n", "\r\n"),
        saved(NUMBERS).replace("size,rate,member", 'Größe (m²),"^a, *$", ', 1),
        saved(NUMBERS).replace("size,rate,member", "a,a,1", 1),
        saved(NUMBERS, size=" {} ".format, price=" {}".format),
        saved(NUMBERS, size=lambda cell: f"{float(cell):E}"),
        saved(NUMBERS, member={"1": "TRUE", "0": "False"}.get),
    ],
    ids=["Windows", "odd names", "repeated names", "padded", "exponents", "truth values"],
)
def test_numbers_saved_another_way(text, read, module):
    expected = predictions(saved(NUMBERS), module=module)
    np.testing.assert_allclose(predictions(text, read, module), expected, atol=1e-5)


@readers
@pytest.mark.parametrize(
    "changes",
    [
        {"city": with_cell(MIXED["city"], f" {MIXED['city'][5]}\u00a0")},
        {
            "city": [unicodedata.normalize("NFD", c) for c in MIXED["city"][:30]]
            + MIXED["city"][30:]
        },
        {"joined": "{}T00:00:00Z".format},
        {"joined": "{} 02:00:00+02:00".format},
        {"": [""] * 60},
        {"constant": ["same"] * 60},
    ],
    ids=["padded", "accents", "UTC", "offset", "empty column", "constant column"],
)
def test_a_mixed_table_saved_another_way(changes, read):
    found = predictions(saved(MIXED, **changes), read)
    np.testing.assert_allclose(found, predictions(saved(MIXED)), atol=1e-5)


@readers
@pytest.mark.parametrize("blank", [" ", "NA", "n/a", "#N/A", "NULL", "?", "-"])
def test_any_blank_among_numbers_is_a_missing_value(blank, read):
    text = saved(NUMBERS, size=with_cell(NUMBERS["size"], blank))
    expected = predictions(saved(NUMBERS, size=with_cell(NUMBERS["size"], "")))
    np.testing.assert_allclose(predictions(text, read), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"NaN \(column 'size', row 5\)"):
        predictions(text, read, linear)


@readers
@both_modules
@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("size", lambda cell: cell.replace(".", ",")),
        ("rate", lambda cell: cell.replace(".", ",")),
        ("price", lambda cell: cell.replace(".", ",")),
        ("rate", lambda cell: cell.replace("-", "\u2212")),
        ("size", lambda cell: f"{1e4 * float(cell):,.1f}"),
        ("size", "{} €".format),
        ("rate", "{}%".format),
        ("size", with_cell(NUMBERS["size"], "#DIV/0!")),
        ("size", with_cell(NUMBERS["size"], "inf")),
        ("size", [f"{day:%d/%m/%Y}" for day in DAYS]),
        ("size", [f"{day.day} Jan {day.year}" for day in DAYS]),
    ],
)
def test_text_that_would_be_misread_names_its_column(column, change, read, module):
    with pytest.raises(ValueError, match=f"olumn '{column}'"):
        predictions(saved(NUMBERS, **{column: change}), read, module)


@readers
@both_modules
def test_empty_rows_are_located(read, module):
    with pytest.raises(ValueError, match=r"NaN.*column '\w+'.*60"):
        predictions(saved(NUMBERS) + ",,,\n,,,\n", read, module)


@readers
@pytest.mark.parametrize("typed", ["OSLO", "Oslo.", "\uff2fslo"])
def test_a_level_spelt_two_ways_is_named(typed, read):
    with pytest.warns(UserWarning, match="Column 'city' holds both"):
        predictions(saved(MIXED, city=with_cell(MIXED["city"], typed)), read)


def test_a_rare_word_among_digits_works_on_either_side_of_the_split():
    X = pd.DataFrame({"rooms": ["1", "2", "3"] * 19 + ["1", "2", "many"], "x": np.arange(60)})
    fitted = regressor(None, validation_split="tail").fit(X, np.arange(60) % 3)
    assert np.isfinite(fitted.predict(X)).all()


MOMENTS = pd.Series(pd.to_datetime(DAYS)) + pd.to_timedelta(np.arange(60), "h")
SPANS = pd.Series(pd.to_timedelta(np.arange(60) * 1001, "s"))
CODES = pd.Series(["007", "012", "A1"] * 20)


@pytest.mark.parametrize(
    ("in_fit", "later"),
    [
        (MOMENTS, MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        (MOMENTS, MOMENTS.dt.as_unit("ns")),
        (MOMENTS, MOMENTS.astype(str)),
        (MOMENTS, pl.Series(MOMENTS).dt.replace_time_zone("UTC")),
        (pd.Series(DAYS), pl.Series(DAYS)),
        (SPANS, SPANS.dt.total_seconds()),
        (SPANS, SPANS.astype(str)),
        (SPANS, pl.Series(SPANS.dt.as_unit("ms"))),
        (pd.Series(np.arange(60)), pd.Series(np.arange(60)).astype(str)),
        (pd.Series([1, 2, 3] * 20, dtype="category"), pd.Series([1.0, 2.0, 3.0])),
        (CODES, CODES.astype("category")),
        (CODES, pd.Series([7, 12])),
        (CODES, CODES.str.lower()),
        (pd.Series(["True", "False", "maybe"] * 20), pd.Series([True, False])),
    ],
)
@may_not_learn
def test_a_column_may_come_in_another_type_at_predict(in_fit, later):
    X = pd.DataFrame({"column": in_fit})
    fitted = regressor(None).fit(X, np.arange(60) % 3)
    expected = fitted.predict(X)[: len(later)]
    assert np.ptp(expected) > 1e-3
    np.testing.assert_allclose(fitted.predict(later.to_frame("column")), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("in_fit", "later", "message"),
    [
        (np.arange(60), MIXED["city"], "the text .*, where numbers"),
        (np.arange(60), MOMENTS, "dates, where numbers"),
        (MOMENTS, np.arange(60), "numbers, where dates"),
        (MIXED["city"], np.arange(60), "numbers, but in fit it held text"),
    ],
)
def test_a_column_whose_meaning_changes_is_named(in_fit, later, message):
    fitted = regressor(None).fit(pd.DataFrame({"column": in_fit}), np.arange(60))
    with pytest.raises(ValueError, match=f"Column 'column' holds {message}"):
        fitted.predict(pd.DataFrame({"column": later}))
