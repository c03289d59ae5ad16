"""Encodes numbers, dates and categories, with scikit-learn's transformers."""

from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, RobustScaler, TargetEncoder

from .table import Table

_CLIP = 3.0
_ONE_HOT_LEVELS = 48
_ENCODED_TARGETS = 8


class NumberEncoder:
    """Scales by median and quartiles, squashes the tails, and marks missing values."""

    def __init__(self, numbers: np.ndarray, drop_constant: bool) -> None:
        missing = np.isnan(numbers)
        filled = np.where(missing.all(axis=0), 0.0, numbers)
        spread = np.nanmax(filled, axis=0) - np.nanmin(filled, axis=0)
        self.kept = np.flatnonzero((spread > 0) | (not drop_constant))
        self.marked = np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0))
        self.center = self.scale = np.empty(0)
        if len(self.kept):
            kept, spread = filled[:, self.kept], spread[self.kept]
            scaler = RobustScaler().fit(kept)
            self.center = scaler.center_
            # Where the quartiles coincide, RobustScaler leaves the units as they are.
            self.scale = np.where((scaler.scale_ == 1) & (spread > 0), spread / 2, scaler.scale_)

    def transform(self, numbers: np.ndarray) -> list[np.ndarray]:
        scaled = np.nan_to_num((numbers[:, self.kept] - self.center) / self.scale).clip(-1e9, 1e9)
        return [scaled / np.sqrt(1 + (scaled / _CLIP) ** 2), np.isnan(numbers[:, self.marked])]


def calendar_features(days: np.ndarray) -> np.ndarray:
    """Return the date itself, and its place in the year, the week and the day."""
    turns = np.hstack([days / 365.2425, np.floor(days) / 7, days]) % 1
    return np.hstack([days, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]).round(6)


class CategoryEncoder:
    """One-hot encodes the common levels. Columns with more also get the target's mean by level."""

    def __init__(self, positions: list[int]) -> None:
        self.positions = positions

    def fit_transform(self, table: Table, y: Any) -> list[np.ndarray]:
        self.codes = {
            position: {level: code for code, level in enumerate(table.used_levels(position))}
            for position in self.positions
        }
        self.codes = {
            p: c for p, c in self.codes.items() if len(c) + np.isnan(table.values[:, p]).any() > 1
        }
        if not self.codes:
            return []
        codes = self._codes(table)
        self.one_hot = OneHotEncoder(
            handle_unknown="ignore",
            max_categories=_ONE_HOT_LEVELS,
            sparse_output=False,
            dtype=np.float32,
        )
        parts = [self.one_hot.fit_transform(codes)]
        self.wide = [at for at, c in enumerate(self.codes.values()) if len(c) > _ONE_HOT_LEVELS]
        self.target_encoders = []
        if self.wide and y is not None:
            for target in _targets(np.asarray(y)).T:
                encoder = TargetEncoder(
                    target_type="continuous", cv=KFold(5, shuffle=True, random_state=0)
                )
                parts.append(encoder.fit_transform(codes[:, self.wide], target))
                self.target_encoders.append(encoder)
        return parts

    def transform(self, table: Table) -> list[np.ndarray]:
        if not self.codes:
            return []
        codes = self._codes(table)
        means = [encoder.transform(codes[:, self.wide]) for encoder in self.target_encoders]
        return [self.one_hot.transform(codes), *means]

    def _codes(self, table: Table) -> np.ndarray:
        """Number the levels as in training, with -1 for missing and -2 for unseen."""
        columns = [
            table.translate(position, lambda level, codes=codes: codes.get(level, -2))
            for position, codes in self.codes.items()
        ]
        return np.nan_to_num(np.column_stack(columns), nan=-1).astype(np.int32)


def _targets(y: np.ndarray) -> np.ndarray:
    """Return a few standardised columns that describe y: its values, or its commonest classes."""
    if y.ndim == 1 and y.dtype.kind != "f":
        classes, counts = np.unique(y, return_counts=True)
        y = (
            y[:, None]
            == classes[
                np.argsort(-counts, kind="stable")[: 1 if len(classes) == 2 else _ENCODED_TARGETS]
            ]
        )
    y = y.reshape(len(y), -1)[:, :_ENCODED_TARGETS].astype(np.float64)
    spread = y.std(axis=0)
    return (y - y.mean(axis=0)) / np.where(spread > 0, spread, 1)
