"""Turns a table as it comes into the inputs of the built-in module."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import Tags
from sklearn.utils.sparsefuncs import inplace_column_scale
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .. import _storage
from .._data.columnar import MOST_MATRIX_ROWS
from .._data.features import chunk_rows, indexable, read_numbers, read_table, view
from .._data.schema import Layout
from .._data.table import Table, read_array
from .arrays import Array, constant, library, side_by_side
from .column_kinds import Kind, is_word, kind_of
from .encoders import CategoryEncoder, NumberEncoder, calendar_features, calendar_names
from .prepared import Parts, Prepared, Rows
from .target_means import CrossFit
from .trend import Trend, find_trend, may_have_trend

_ENCODERS = {"numbers_": NumberEncoder, "categories_": CategoryEncoder, "_trend": Trend}


class TablePreparation(TransformerMixin, BaseEstimator):
    """The built-in module's preprocessor. Pass it as `preprocessor` to use it with your own.

    Takes numbers, booleans, categories, text categories and dates, with missing values, and
    returns float32 columns of moderate size. A sparse matrix is only rescaled.

    Parameters
    ----------
    drop_constant : bool, default=True
        Leave out columns that never vary. Turn it off when fitting on a part of the rows.
    trend : bool, default=False
        Where a ridge regression explains most of y, add its score for each target or class as the
        last columns. It needs `drop_constant`. The estimators turn it on for the built-in module.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X was a frame whose column names are all text.
    """

    # The fields of X's `Layout`. A preparation stored in format 1 does not know them.
    _layout: dict[str, Any] | None = None
    trend = False
    _trend: Trend | None = None

    def __init__(self, drop_constant: bool = True, trend: bool = False) -> None:
        self.drop_constant = drop_constant
        self.trend = trend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns' kinds, scales and levels.

        y serves the target encoding of categories with many levels. Floats are values, and
        anything else is classes.
        """
        self._fit(self._read_first(X, y), y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and transform with each row's own target kept out of its encoding."""
        return self._fit_lazily(self._read_first(X, y), y)[:]

    def transform(self, X: Any) -> Any:
        """Return the prepared columns."""
        check_is_fitted(self, "sparse_scale_")
        X, owner = indexable(X), type(self).__name__
        if self._layout is not None:
            Layout(**self._layout).check(X, "X", owner)
        if (table := read_table(X)).shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self._transform(table)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the prepared columns. All but a trend's start with their source's.

        `input_features` names the columns of X, and must agree with `feature_names_in_`.
        """
        check_is_fitted(self, "sparse_scale_")
        names = self._names_in(input_features)
        if self.sparse_scale_ is None:
            numbers, dates = ([names[at] for at in self.positions_[k]] for k in ("number", "date"))
            numeric = self.numbers_.names([*numbers, *calendar_names(dates)])
            trend = [f"trend{at}" for at in range(self._n_trends())]
            names = _distinct([*numeric, *self.categories_.names(names), *trend] or ["constant"])
        return np.array(names, dtype=object)

    def _names_in(self, given: Any) -> list[str]:
        fitted = getattr(self, "feature_names_in_", None)
        if given is None:
            return [f"x{at}" for at in range(self.n_features_in_)] if fitted is None else [*fitted]
        if fitted is not None and not np.array_equal(fitted, given):
            raise ValueError(f"input_features is not equal to feature_names_in_, {fitted}.")
        if len(given) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(given)}."
            )
        return [str(name) for name in given]

    def _read_first(self, X: Any, y: Any) -> Any:
        table = read_table(X := indexable(X))
        if y is not None and (n_targets := np.shape(indexable(y))[0]) != table.shape[0]:
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {table.shape[0]} rows, but y has "
                f"{n_targets}."
            )
        self._expect(Layout.of(X, "X"))
        return table

    # The estimators read and check X themselves, and call the methods below with a `Table` or a
    # sparse matrix. So `set_output` never reaches what goes to the module.

    def _expect(self, layout: Layout) -> None:
        """Hold later data to these names. Its width is checked once it has been flattened."""
        self._layout = vars(Layout(None, None, layout.names, layout.has_odd_names))
        self.__dict__.pop("feature_names_in_", None)
        if layout.feature_names:
            self.feature_names_in_ = np.array(layout.feature_names, dtype=object)

    def _fit(self, table: Any, y: Any, blocks: Iterable[Table] | None = None) -> CrossFit | None:
        """Fit the encoders, and return what keeps these rows' own targets out of their outputs.

        If `table` is a sample of the rows, `blocks` yields them all.
        """
        self.n_features_in_ = table.shape[1]
        self.__dict__.pop("_trend", None)
        if sparse.issparse(table):
            self.sparse_scale_ = MaxAbsScaler().fit(table.astype(np.float64)).scale_
            return None
        kinds = [kind_of(table, position) for position in range(table.shape[1])]
        self.positions_ = {str(k): [at for at, kind in enumerate(kinds) if kind is k] for k in Kind}
        self.positions_["number"] = sorted(self.positions_["number"] + self.positions_["digits"])
        all_numbers = None if blocks is None else map(self._numbers, blocks)
        is_long = table.shape[0] > MOST_MATRIX_ROWS
        numbers = view(table, None, self._numbers) if is_long else self._numbers(table)
        self.numbers_ = NumberEncoder(numbers, self.drop_constant, all_numbers)
        # Nothing shows what an empty column holds, so a word in it later is an unseen level.
        empty = compress(self.positions_["number"], self.numbers_._is_empty & self.drop_constant)
        self.positions_["digits"] = sorted({*self.positions_["digits"], *empty})
        self.categories_ = CategoryEncoder(self.positions_[Kind.CATEGORY])
        cross_fit = self.categories_.fit(table, y)
        self.sparse_scale_ = None
        if self.trend and self.drop_constant and may_have_trend(y := np.asarray(y)):
            n_codes = [len(codes) + 2 for codes in self.categories_.codes.values()]
            if found := find_trend(numbers[:], self.categories_.read(table), n_codes, y):
                self._trend, left_out = found
                cross_fit = replace(
                    cross_fit or CrossFit(np.zeros(len(y), np.int8), []), trend=left_out
                )
        return cross_fit

    def _n_trends(self) -> int:
        return 0 if self._trend is None else len(self._trend.intercepts)

    def _fit_lazily(self, table: Any, y: Any) -> Any:
        """As `fit_transform`, but a `Table` gives a `Prepared`."""
        cross_fit = self._fit(table, y)
        if sparse.issparse(table):
            return self._transform(table)
        return self._prepared(table, cross_fit=cross_fit)

    def _transform(self, table: Any) -> Any:
        if self.sparse_scale_ is not None:
            scaled = as_sparse(table).astype(np.float64)
            inplace_column_scale(scaled, 1 / self.sparse_scale_)
            return scaled
        return self._prepared(as_table(table))[:]

    def _prepared(
        self, table: Table, rows: np.ndarray | None = None, cross_fit: CrossFit | None = None
    ) -> Prepared:
        source, repeats = view(table, rows), self.numbers_.repeats() + self.categories_.repeats()
        repeats += [1] * self._n_trends()
        return Prepared(
            (source.shape[0], sum(repeats) or 1),
            partial(self._condense, source, cross_fit),
            partial(self._expand, repeats),
            chunk_rows(table),
        )

    def _condense(self, source: Any, cross_fit: CrossFit | None, rows: Rows) -> Parts:
        table = source[rows]
        cross_fit = cross_fit and cross_fit.of_rows(rows)
        numbers, codes = self._numbers(table), self.categories_.read(table)
        categories, places = self.categories_.condense(codes, len(numbers), cross_fit)
        left_out = cross_fit and cross_fit.trend
        trends = self._trends(numbers, codes) if left_out is None else [left_out]
        parts = [*self.numbers_.condense(numbers), *categories, *trends]
        return [side_by_side(parts, "float32"), places]

    def _trends(self, numbers: Array, codes: list[Array]) -> list[Array]:
        return [] if self._trend is None else self._trend.predict(numbers, codes)

    def _expand(self, repeats: list[int], condensed: Parts) -> np.ndarray:
        outputs, places = condensed
        if not repeats:  # nothing varies: the module learns a constant
            return np.zeros((len(outputs), 1), dtype=np.float32)
        outputs = outputs.repeat(repeats, axis=1) if max(repeats) > 1 else outputs.copy()
        if (copies := outputs[:, self.numbers_.ramp_span]).size:
            self.numbers_.make_ramps(torch.from_numpy(copies.T))
        self.categories_.set_indicators(outputs, places, self._n_trends())
        return outputs

    def _of_tensors(self, numbers: Tensor, days: Tensor | None, codes: list[Tensor]) -> Tensor:
        """Condense and expand at once, for an export. `codes` is as `categories_.read` gives it.

        The parts are transposed, as ONNX Runtime copies a row at once but a column cell by cell.
        """
        parts, span, numbers = [], self.numbers_.ramp_span, _with_calendar(numbers, days)
        n_rows = numbers.shape[0]
        if repeats := self.numbers_.repeats():
            condensed = side_by_side(self.numbers_.condense(numbers), "float32").T
            sources = np.arange(len(repeats)).repeat(repeats)
            before, ramped, after = np.split(sources, [span.start, span.stop])
            for positions in filter(len, (before, ramped, after)):
                copies = condensed.index_select(0, constant(positions, condensed))
                parts.append(self.numbers_.make_ramps(copies) if positions is ramped else copies)
        if codes:
            places, width = torch.stack(self.categories_.places(codes)), self.categories_.width
            indicators = numbers.new_zeros(width + 1, n_rows, dtype=torch.float32)
            parts.append(indicators.scatter(0, places, 1.0)[:width])
        means = self.categories_.target_means(codes) if codes else []
        if scores := [*means, *self._trends(numbers, codes)]:
            parts.append(side_by_side(scores, "float32").T)
        if not parts:
            return numbers.new_zeros(n_rows, 1, dtype=torch.float32)
        return torch.cat(parts).T.contiguous()

    def _numbers(self, table: Table) -> np.ndarray:
        numbers = table.numbers(self.positions_[Kind.NUMBER], is_blank=self._blanks())
        dates = self.positions_[Kind.DATE]
        return _with_calendar(numbers, table.numbers(dates, dates=True) if dates else None)

    def _blanks(self) -> dict[int, Any]:
        """Like an unseen level, a word among digits says nothing."""
        return dict.fromkeys(self.positions_.get(Kind.DIGITS, ()), is_word)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        for name in _ENCODERS.keys() & state.keys():  # private attributes are caches
            state[name] = {k: v for k, v in vars(state[name]).items() if not k.startswith("_")}
        return _storage.stamped(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _storage.upgraded("preparation", state)
        for name in _ENCODERS.keys() & state.keys():
            encoder: Any = object.__new__(_ENCODERS[name])
            vars(encoder).update(state[name])
            state[name] = encoder
        super().__setstate__(state)


def _with_calendar(numbers: Array, days: Array | None) -> Array:
    if days is None:
        return numbers
    return library(days).concatenate([numbers, calendar_features(days)], axis=1)


def as_sparse(table: Any) -> Any:
    if sparse.issparse(table):
        return table
    return sparse.csr_array(read_numbers(table.numbers(range(table.shape[1]))))


def as_table(table: Any) -> Table:
    return read_array(table.toarray()) if sparse.issparse(table) else table


def _distinct(names: Sequence[str]) -> list[str]:
    """A column "a_b" and the level "b" of a column "a" would share a name."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)
