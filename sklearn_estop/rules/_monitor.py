"""Decides when a run stops, and why."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ._convergence import Divergence, Tolerance
from ._generalisation import Patience
from ._record import Epoch, Stop, StopReason, strongest
from ._rule import Rule, is_count, require

BUDGETS = (StopReason.MAX_TIME, StopReason.MAX_ITER)


class Monitor:
    """Shows each epoch of one run to its own copies of the rules."""

    def __init__(self, rules: Iterable[Rule], min_iter: int = 0) -> None:
        self._rules = [copy.deepcopy(rule) for rule in rules]
        self._min_iter = min_iter
        self._divergence = Divergence()
        self._patiences = [rule for rule in self._rules if isinstance(rule, Patience)]
        self._measured = [(r, list[float]()) for r in self._rules if isinstance(r, Tolerance)]
        self.needs = {field for rule in self._rules for field in rule.needs}
        self.has_only_budgets = all(rule.name in BUDGETS for rule in self._rules)

    def update(self, epoch: Epoch) -> Stop | None:
        if self._divergence.fires(epoch):
            return Stop(StopReason.DIVERGED, self._divergence.explain(epoch))
        # Every rule reads every epoch, during the warm-up too, to keep its count.
        fired = [rule for rule in self._rules if rule.fires(epoch)]
        for tolerance, values in self._measured:
            values.append(tolerance.value)
        return strongest(
            Stop(StopReason.named(rule.name or type(rule).__name__), rule.explain(epoch))
            for rule in fired
            if epoch.number >= self._min_iter or rule.name in BUDGETS
        )

    def patience_left(self, epoch: Epoch) -> int | None:
        left = [rule.left(epoch) for rule in self._patiences]
        return max(min(left), self._min_iter - epoch.number) if left else None

    def waited(self, epoch: Epoch) -> int:
        """Return the epochs since the last gain, for the patience that is nearest its end."""
        nearest = min(self._patiences, key=lambda rule: rule.left(epoch), default=None)
        return 0 if nearest is None else nearest.waited(epoch)

    def measures(self, n_epochs: int) -> dict[str, tuple[list[float], float]]:
        """Return each tolerance's figures and its value, by name. Unread epochs are NaN."""
        return {
            str(rule.name): (values + [math.nan] * (n_epochs - len(values)), rule.tol)
            for rule, values in self._measured
        }


def as_rules(rules: Rule | Iterable[Rule] | None) -> list[Rule]:
    """Read the `rules` argument: one rule, several or none."""
    reusable = "a list, as the first fit would use up an iterator"
    require(not isinstance(rules, Iterator), "rules", rules, reusable)
    listed = [] if rules is None else list(rules) if isinstance(rules, Iterable) else [rules]
    allowed = "Rule instances, such as [rules.Patience(5)]"
    require(all(isinstance(rule, Rule) for rule in listed), "rules", rules, allowed)
    return listed


@dataclass(frozen=True)
class Replay:
    """Where rules end a recorded curve.

    Attributes
    ----------
    n_iter : int
        Epochs read.
    best_iter : int or None
        The epoch, from 1, with the lowest finite loss among those.
    stop_reason : StopReason or None
        ``None`` if nothing fired.
    """

    n_iter: int
    best_iter: int | None
    stop_reason: StopReason | None


def replay(
    rules: Rule | Iterable[Rule],
    valid_loss: Iterable[float],
    train_loss: Iterable[float] | None = None,
    *,
    min_iter: int = 0,
) -> Replay:
    """Run rules over a recorded curve, as a fit would.

    Parameters
    ----------
    rules : Rule or list of Rule
    valid_loss : array-like of shape (n_epochs,)
        Lower is better: negate a score. A loss that is not finite ends in ``"diverged"``.
    train_loss : array-like of shape (n_epochs,), optional
        For `Tol` and `ProgressQuotient`.
    min_iter : int, default=0
        The warm-up, as in the estimators.

    Examples
    --------
    >>> from sklearn_estop import rules
    >>> rules.replay([rules.Patience(2)], [4.0, 3.0, 3.5, 3.2, 1.0])
    Replay(n_iter=4, best_iter=2, stop_reason=<StopReason.PATIENCE: 'patience'>)
    """
    require(is_count(min_iter, 0), "min_iter", min_iter, "an int >= 0")
    monitor = Monitor(as_rules(rules), min_iter)
    curves = {"valid_loss": [float(loss) for loss in valid_loss]}
    n_epochs = len(curves["valid_loss"])
    if train_loss is not None:
        curves["train_loss"] = [float(loss) for loss in train_loss]
        if (length := len(curves["train_loss"])) != n_epochs:
            raise ValueError(f"valid_loss has {n_epochs} epochs, but train_loss has {length}.")
    if missing := monitor.needs - curves.keys():
        raise ValueError(f"The rules read {sorted(missing)}, but replay got only {list(curves)}.")

    best_iter, best_score = None, None
    for index, loss in enumerate(curves["valid_loss"]):
        trained = None if train_loss is None else curves["train_loss"][index]
        epoch = Epoch(index + 1, trained, loss, best_before=best_score)
        if epoch.is_best:
            best_iter, best_score = epoch.number, epoch.score
        if stop := monitor.update(epoch):
            return Replay(epoch.number, best_iter, stop.reason)
    return Replay(n_epochs, best_iter, None)
