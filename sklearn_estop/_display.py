"""Plots of where a fit stopped, and of what each candidate of a search spent."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._estimators.base import BaseEarlyStopping
from .rules import StopReason

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 12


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

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure that holds the panels.
    ax_ : matplotlib.axes.Axes
        The first panel.
    axes_ : list of matplotlib.axes.Axes
        The panels: the losses, then any scorer's values, then any convergence measures.
    """

    def __init__(
        self,
        *,
        history: Mapping[str, Sequence[float]],
        best_iter: int,
        stop_reason: str,
        patience_window: tuple[int, int] | None = None,
        measures: Mapping[str, tuple[Sequence[float], float]] | None = None,
        best_step: int | None = None,
    ) -> None:
        self.history = history
        self.best_iter = best_iter
        self.stop_reason = stop_reason
        self.patience_window = patience_window
        self.measures = measures or {}
        self.best_step = best_step

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fit.

        Parameters
        ----------
        estimator : fitted estimator
            One of ours, a Pipeline that ends in one, or a search that refitted either.
        ax : Axes or sequence of Axes, optional
            As in `plot`.
        """
        fitted = _last_step(estimator)
        while hasattr(fitted, "best_estimator_"):
            fitted = _last_step(fitted.best_estimator_)
        if not isinstance(fitted, BaseEarlyStopping):
            raise TypeError(
                "from_estimator needs an EarlyStoppingClassifier or EarlyStoppingRegressor, alone, "
                f"last in a Pipeline or refitted by a search; got {type(fitted).__name__}."
            )
        report = fitted._result().report
        assert report is not None
        history, epochs = dict(report.history), report.history["epoch"]
        by_step = epochs != list(range(1, len(epochs) + 1)) and report.best_step is not None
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
        ).plot(ax=ax)

    @staticmethod
    def from_search(
        search: Any, *, score_name: str | None = None, ax: Any = None
    ) -> "StoppingDisplay":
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
        search = _last_step(search)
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
            labels=_labels(results["params"]),
            best_index=getattr(search, "best_index_", None),
            score_name=score_name,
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
                figsize=(6.4, 1.9 + 1.9 * len(panels)),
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
        return [*panels, self._draw_measures] if self.measures else panels

    def _draw_losses(self, ax: "Axes") -> None:
        names = {"train_loss": "training", "valid_loss": "validation"}
        curves = {
            label: self.history[name] for name, label in names.items() if name in self.history
        }
        for label, curve in curves.items():
            self._draw_curve(ax, curve, label=label)
        losses = np.concatenate(list(curves.values()))
        losses = losses[np.isfinite(losses)]
        if losses.size and 0 < 30 * losses.min() < losses.max():
            ax.set_yscale("log")
        self._mark_stop(ax)
        title = f"Stopped after {self._unit} {self.history[self._unit][-1]}: {self.stop_reason}"
        ax.set_title(title, parse_math=False)
        ax.set_ylabel("Loss")
        ax.legend()

    def _draw_scores(self, ax: "Axes") -> None:
        self._draw_curve(ax, self.history["valid_score"], color="C1")
        self._mark_stop(ax)
        ax.set_ylabel("Validation score")

    def _draw_measures(self, ax: "Axes") -> None:
        for index, (name, (values, tolerance)) in enumerate(self.measures.items()):
            color = f"C{index + 2}"
            self._draw_curve(ax, values, color=color, label=f"{name} = {tolerance:g}")
            ax.axhline(tolerance, color=color, linestyle="--", linewidth=1)
        ax.set_yscale("log")
        ax.set_ylabel("Convergence measure")
        ax.legend(title="dashed: tolerance", fontsize="small", title_fontsize="small")

    def _draw_curve(self, ax: "Axes", values: Sequence[float], **style: Any) -> None:
        places = self.history[self._unit][-len(values) :]
        ax.plot(places, values, marker="." if len(values) < 15 else "", **style)

    def _mark_stop(self, ax: "Axes") -> None:
        best = self.best_iter if self.best_step is None else self.best_step
        ax.axvline(best, color="0.2", linestyle=":", label=f"returned: {self._unit} {best}")
        if self.patience_window is not None:
            ax.axvspan(*self.patience_window, color="0.5", alpha=0.15, lw=0, label="patience")


class _SearchDisplay(StoppingDisplay):
    _x_label = "Mean epochs run"

    def __init__(
        self,
        *,
        n_iter: np.ndarray,
        scores: np.ndarray,
        labels: list[str],
        best_index: int | None,
        score_name: str,
    ) -> None:
        self.n_iter = n_iter
        self.scores = scores
        self.labels = labels
        self.best_index = best_index
        self.score_name = score_name

    def _panels(self) -> list[Any]:
        return [self._draw_candidates]

    def _draw_candidates(self, ax: "Axes") -> None:
        points = list(zip(self.n_iter, self.scores, strict=True))
        chosen = [] if self.best_index is None else [self.best_index]
        ax.scatter(self.n_iter, self.scores, label="candidates")
        for index in chosen:
            ax.scatter(*points[index], s=160, marker="*", color="C1", label="chosen")
        labels = defaultdict(list)  # candidates that ended alike share a point
        for index in range(len(points)) if len(points) <= _MOST_LABELS else chosen:
            labels[points[index]].append(self.labels[index])
        for rank, point in enumerate(sorted(labels)):
            above = rank % 2 == 0  # neighbours take turns, so that their labels do not collide
            ax.annotate(
                "\n".join(labels[point]),
                point,
                xytext=(0, 8 if above else -8),
                textcoords="offset points",
                ha="center",
                va="bottom" if above else "top",
                fontsize="small",
                parse_math=False,
            )
        ax.margins(0.15)
        ax.set_ylabel(f"Mean test {self.score_name}", parse_math=False)
        ax.legend()


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _labels(candidates: Sequence[Mapping[str, Any]]) -> list[str]:
    """Name each candidate by the parameters in which it differs from another."""

    def varies(name: str) -> bool:
        return len({repr(params.get(name, ...)) for params in candidates}) > 1

    varying = set(filter(varies, set().union(*candidates)))
    return [
        ", ".join(
            f"{name.rpartition('__')[2]}={getattr(value, '__name__', value)}"
            for name, value in params.items()
            if name in varying
        )
        for params in candidates
    ]
