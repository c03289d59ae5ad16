"""Plots of where a fit or its folds stopped, and of what each candidate of a search spent."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._estimators import metric_names
from .._estimators.base import BaseEarlyStopping
from .._folds.estimator import EarlyStoppingCV
from .._search.grouping import final_step
from .._training.report import Report
from ..rules import StopReason
from .candidates import differences, draw_candidates, joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A measure whose last few values lay within this factor of its tolerance might have reached it.
_NEAR, _LAST_FEW = 100, 5
_MOST_FOLDS_NAMED = 10


class StoppingDisplay:
    """The curves of a fit, with its best epoch, its patience window and why it stopped.

    Create one with `from_estimator` or `from_search`. Needs matplotlib. The parameters are kept
    as attributes.

    Parameters
    ----------
    history : dict of lists
        ``epoch``, ``train_loss`` and optionally ``valid_loss``. With ``valid_score``, a panel
        shows that too.
    best_iter : int
        The epoch whose weights were returned.
    stop_reason : str
        What ended the fit.
    patience_window : tuple of two ints, optional
        The last epoch or step that gained, and the last that was spent waiting for another gain.
    measures : dict, optional
        By the name of a tolerance: its measure over the last rows of `history`, and its value.
    best_step : int, optional
        With it, the axis shows ``history["step"]``, as it must where checks are not epochs.
    loss_name, score_name : str, optional
        For the axes.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure that holds the panels.
    ax_ : matplotlib.axes.Axes
        The first panel.
    axes_ : list of matplotlib.axes.Axes
        The panels: the losses, then any scorer's values, then the convergence measures if a
        tolerance could have ended the fit.
    """

    _width = 6.4

    def __init__(
        self,
        *,
        history: Mapping[str, Sequence[float]],
        best_iter: int,
        stop_reason: str,
        patience_window: tuple[int, int] | None = None,
        measures: Mapping[str, tuple[Sequence[float], float]] | None = None,
        best_step: int | None = None,
        loss_name: str = "Loss",
        score_name: str = "score",
    ) -> None:
        self.history = history
        self.best_iter = best_iter
        self.stop_reason = stop_reason
        self.patience_window = patience_window
        self.measures = measures or {}
        self.best_step = best_step
        self.loss_name = loss_name
        self.score_name = score_name

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> StoppingDisplay:
        """Plot a fit, or the folds of an `EarlyStoppingCV`.

        A display of folds keeps one display for each, not yet drawn, as ``folds``.

        Parameters
        ----------
        estimator : fitted estimator
            One of ours, a Pipeline that ends in one, or a search that refitted either.
        ax : Axes or sequence of Axes, optional
            As in `plot`.
        """
        fitted = final_step(estimator)
        while hasattr(fitted, "best_estimator_"):
            fitted = final_step(fitted.best_estimator_)
        if isinstance(fitted, EarlyStoppingCV):
            check_is_fitted(fitted)
            reports = [_report(member) for member in fitted.estimators_]
            by_step = any(map(_goes_by_step, reports))
            length = _report(fitted.estimator_).n_iter if hasattr(fitted, "estimator_") else None
            return _FoldsDisplay([cls._of(each, by_step) for each in reports], length).plot(ax=ax)
        if not isinstance(fitted, BaseEarlyStopping):
            raise TypeError(
                "from_estimator needs an EarlyStoppingClassifier, EarlyStoppingRegressor or "
                "EarlyStoppingCV, alone, last in a Pipeline or refitted by a search; got "
                f"{type(fitted).__name__}."
            )
        return cls._of(report := _report(fitted), _goes_by_step(report)).plot(ax=ax)

    @classmethod
    def _of(cls, report: Report, by_step: bool) -> Self:
        history = dict(report.history)
        places = [0, *history["step" if by_step else "epoch"]]
        if not report.scored:
            history.pop("valid_score", None)  # it only mirrors valid_loss
        return cls(
            history=history,
            best_iter=report.best_iter,
            stop_reason=StopReason.named(report.reason),
            best_step=report.best_step if by_step else None,
            patience_window=(places[-1 - report.waited], places[-1]) if report.waited else None,
            measures={
                name: (list(values), tolerance)
                for name, (values, tolerance) in report.measures.items()
                if any(0 < value < math.inf for value in values)  # all that a log axis can show
            },
            loss_name=report.loss_name,
            score_name=report.score_name,
        )

    @staticmethod
    def from_search(
        search: Any, *, score_name: str | None = None, ax: Any = None
    ) -> StoppingDisplay:
        """Plot each candidate's mean test score against the mean number of epochs that it ran.

        The display keeps these as ``scores`` and ``n_iter``, and the ``labels`` of the candidates.

        Parameters
        ----------
        search : fitted EarlyStoppingSearchCV, or a Pipeline that ends in one
            The search to show.
        score_name : str, optional
            Which of several metrics to show. By default the one named by ``refit``, or the first.
        ax : Axes, optional
            Where to draw. By default a new figure.
        """
        search = final_step(search)
        check_is_fitted(search)
        results = getattr(search, "cv_results_", {})
        if "mean_n_iter" not in results:
            raise TypeError(
                "from_search needs an EarlyStoppingSearchCV over one of our estimators, which "
                f"records the epochs of each candidate; got {type(search).__name__}."
            )
        names = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
        if score_name is None:
            score_name = search.refit if search.refit in names else names[0]
        elif score_name not in names:
            raise ValueError(f"score_name must be one of {names}; got score_name={score_name!r}.")
        return _SearchDisplay(
            n_iter=results["mean_n_iter"],
            scores=results[f"mean_test_{score_name}"],
            params=results["params"],
            best_index=getattr(search, "best_index_", None),
            score_name=_only_metric(search) if names == ["score"] else score_name,
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            One for each panel to draw, in the order of `axes_`. By default a new figure with all.
        """
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError(
                "StoppingDisplay needs matplotlib. Install it with `pip install matplotlib`."
            ) from error
        panels = self._panels()
        if ax is None:
            _, ax = plt.subplots(
                len(panels),
                sharex=True,
                figsize=(self._width, 1.9 + 1.9 * len(panels)),
                height_ratios=[3] + [2] * (len(panels) - 1),
                layout="constrained",
            )
        self.axes_ = list(np.ravel(ax))[: len(panels)]
        for draw, axes in zip(panels, self.axes_, strict=False):
            draw(axes)
            axes.xaxis.get_major_locator().set_params(integer=True)
        self.axes_[-1].set_xlabel(self._x_label)
        self.ax_ = self.axes_[0]
        self.figure_ = self.ax_.figure
        return self

    @property
    def _unit(self) -> str:
        return "epoch" if self.best_step is None else "step"

    @property
    def _x_label(self) -> str:
        return self._unit.capitalize()

    def _panels(self) -> list[Any]:
        panels = [self._draw_losses]
        if "valid_score" in self.history:
            panels.append(self._draw_scores)
        return [*panels, self._draw_measures] if self._telling_measures() else panels

    def _telling_measures(self) -> dict[str, tuple[Sequence[float], float]]:
        """With validation, patience ends most fits long before a tolerance could."""

        def came_near(values: Sequence[float], tolerance: float) -> bool:
            last = [value for value in values if not math.isnan(value)][-_LAST_FEW:]
            return bool(last and np.median(last) < _NEAR * tolerance)

        return {
            name: measure
            for name, measure in self.measures.items()
            if "valid_loss" not in self.history or name == self.stop_reason or came_near(*measure)
        }

    def _draw_losses(self, ax: Axes) -> None:
        names = {"train_loss": "training", "valid_loss": "validation"}
        curves = {
            label: self.history[name] for name, label in names.items() if name in self.history
        }
        for label, curve in curves.items():
            self._draw_curve(ax, curve, label=label)
        _scale_to_losses(ax)
        self._mark_stop(ax)
        title = f"Stopped after {self._unit} {self.history[self._unit][-1]}: {self.stop_reason}"
        ax.set_title(title, parse_math=False)
        ax.set_ylabel(self.loss_name, parse_math=False)
        ax.legend()

    def _draw_scores(self, ax: Axes) -> None:
        self._draw_curve(ax, self.history["valid_score"], color="C1")
        self._mark_stop(ax)
        ax.set_ylabel(f"Validation\n{self.score_name}", parse_math=False)

    def _draw_measures(self, ax: Axes) -> None:
        for index, (name, (values, tolerance)) in enumerate(self._telling_measures().items()):
            color = f"C{index + 2}"
            self._draw_curve(ax, values, color=color, label=f"{name} = {tolerance:g}")
            ax.axhline(tolerance, color=color, linestyle="--", linewidth=1)
        ax.set_yscale("log")
        ax.set_ylabel("Convergence measure")
        ax.legend(title="dashed: tolerance", fontsize="small", title_fontsize="small")

    def _draw_curve(self, ax: Axes, values: Sequence[float], **style: Any) -> None:
        places = self.history[self._unit][-len(values) :]
        ax.plot(places, values, marker="." if len(values) < 15 else "", **style)

    @property
    def _best(self) -> int:
        return self.best_iter if self.best_step is None else self.best_step

    def _mark_stop(self, ax: Axes) -> None:
        best = self._best
        ax.axvline(best, color="0.2", linestyle=":", label=f"returned: {self._unit} {best}")
        if self.patience_window is not None:
            ax.axvspan(*self.patience_window, color="0.5", alpha=0.15, lw=0, label="patience")


class _FoldsDisplay(StoppingDisplay):
    """`length` is the epochs of the model on all rows, if there is one."""

    _width = 8.0

    def __init__(self, folds: list[StoppingDisplay], length: int | None) -> None:
        self.folds = folds
        self.length = length

    @property
    def _unit(self) -> str:
        return self.folds[0]._unit

    def _panels(self) -> list[Any]:
        return [self._draw_losses] + [self._draw_scores] * ("valid_score" in self.folds[0].history)

    def _draw_losses(self, ax: Axes) -> None:
        self._draw_folds(ax, "valid_loss")
        _scale_to_losses(ax)
        ax.plot([], [], "o", color="0.3", label=f"returned {self._unit}")
        chosen = f": all rows trained to epoch {self.length}" * (self.length is not None)
        ax.set_title(f"Validation of {len(self.folds)} folds{chosen}")
        ax.set_ylabel(self.folds[0].loss_name, parse_math=False)
        legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)

    def _draw_scores(self, ax: Axes) -> None:
        self._draw_folds(ax, "valid_score")
        ax.set_ylabel(self.folds[0].score_name, parse_math=False)

    def _draw_folds(self, ax: Axes, column: str) -> None:
        for number, fold in enumerate(self.folds):
            places, values = fold.history[self._unit], fold.history[column]
            label = f"fold {number}: {fold.stop_reason}" * (len(self.folds) <= _MOST_FOLDS_NAMED)
            best = [at for at, place in enumerate(places) if place == fold._best]
            ax.plot(places, values, "o-", markevery=best, linewidth=1.2, label=label)
        if self.length is not None and self._unit == "epoch":
            ax.axvline(self.length, color="0.2", linestyle=":", label="length for all rows")


class _SearchDisplay(StoppingDisplay):
    _x_label = "Mean epochs run"
    _width = 8.0

    def __init__(
        self,
        *,
        n_iter: np.ndarray,
        scores: np.ndarray,
        params: Sequence[Mapping[str, Any]],
        best_index: int | None,
        score_name: str,
    ) -> None:
        self.n_iter = n_iter
        self.scores = scores
        self._differences = differences(params)
        self.labels = joined(self._differences, len(params))
        self.best_index = best_index
        self.score_name = score_name

    def _panels(self) -> list[Any]:
        return [self._draw_candidates]

    def _draw_candidates(self, ax: Axes) -> None:
        draw_candidates(ax, np.c_[self.n_iter, self.scores], self._differences, self.best_index)
        ax.set_ylabel(f"Mean test {self.score_name}", parse_math=False)
        if self.best_index is not None and (chosen := self.labels[self.best_index]):
            ax.set_title(f"Chosen: {chosen}", parse_math=False, wrap=True)


def _report(estimator: Any) -> Report:
    report = final_step(estimator)._result().report
    assert report is not None
    return report


def _goes_by_step(report: Report) -> bool:
    epochs = report.history["epoch"]
    return epochs != list(range(1, len(epochs) + 1)) and report.best_step is not None


def _scale_to_losses(ax: Axes) -> None:
    losses = np.concatenate([line.get_ydata() for line in ax.lines if line.get_linestyle() == "-"])
    losses = losses[np.isfinite(losses)]
    if losses.size and 0 < 30 * losses.min() < losses.max():
        ax.set_yscale("log")


def _only_metric(search: Any) -> str:
    if search.scoring is None:
        return "accuracy" if is_classifier(search) else "R²"
    return metric_names.score_name(search.scoring)
