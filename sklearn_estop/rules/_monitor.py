"""Decides when a run stops, and why."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ._convergence import Divergence, MaxTime, Tolerance
from ._generalisation import Patience
from ._record import Epoch, Stop, StopReason, strongest
from ._rule import Rule, is_count, require

BUDGETS = (StopReason.MAX_TIME, StopReason.MAX_ITER)
_OF_WHOLE_EPOCHS = {"grad_norm", "grad_ratio", "param_change"}


class Monitor:
    """Shows each record of one run to its own copies of the rules."""

    def __init__(self, rules: Iterable[Rule], min_iter: int = 0) -> None:
        self._rules = [copy.deepcopy(rule) for rule in rules]
        self._min_iter = min_iter
        self._divergence = Divergence()
        self._patiences = [rule for rule in self._rules if isinstance(rule, Patience)]
        self._measured = [(r, list[float]()) for r in self._rules if isinstance(r, Tolerance)]
        self.needs = {field for rule in self._rules for field in rule.needs}
        self.has_only_budgets = all(rule.name in BUDGETS for rule in self._rules)
        limits = (rule.seconds for rule in self._rules if isinstance(rule, MaxTime))
        self.max_time = min(limits, default=math.inf)

    def update(self, *records: Epoch) -> Stop | None:
        return strongest([self._read(record) for record in records])

    def _read(self, epoch: Epoch) -> Stop | None:
        if self._divergence.fires(epoch):
            return Stop(StopReason.DIVERGED, self._divergence.explain(epoch))
        # The rules read during the warm-up too, to keep their counts.
        fired = [rule for rule in self._rules if _reads(rule, epoch) and rule.fires(epoch)]
        for tolerance, values in self._measured if epoch.is_check else ():
            values.append(tolerance.value)
        return strongest(
            Stop(StopReason.named(rule.name or type(rule).__name__), rule.explain(epoch))
            for rule in fired
            if epoch.progress >= self._min_iter or rule.name in BUDGETS
        )

    def patience_left(self, check: Epoch) -> int | None:
        """Return the checks that may yet pass without a gain."""
        left = [rule.left(check) for rule in self._patiences]
        warm_up = math.ceil((self._min_iter - check.progress) * check.check / check.progress)
        return max(min(left), warm_up) if left else None

    def waited(self, check: Epoch) -> int:
        """Return the checks since the last gain, for the patience that is nearest its end."""
        nearest = min(self._patiences, key=lambda rule: rule.left(check), default=None)
        return 0 if nearest is None else nearest.waited(check)

    def measures(self, n_checks: int) -> dict[str, tuple[list[float], float]]:
        """Return by name each tolerance's latest figure at each check, or NaN, and its value."""
        return {
            str(rule.name): (values + [math.nan] * (n_checks - len(values)), rule.tol)
            for rule, values in self._measured
        }


def _reads(rule: Rule, record: Epoch) -> bool:
    if isinstance(rule, MaxTime):
        return True
    counts_epochs = rule.counts_epochs or not _OF_WHOLE_EPOCHS.isdisjoint(rule.needs)
    return record.is_whole_epoch if counts_epochs else record.is_check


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
        Checks read, which are epochs unless the fit checked within them.
    best_iter : int or None
        The check, from 1, with the lowest finite loss among those.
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
    """Run rules over a recorded curve, as a fit would. Each value is one check.

    Parameters
    ----------
    rules : Rule or list of Rule
    valid_loss : array-like of shape (n_checks,)
        Lower is better: negate a score. A loss that is not finite ends in ``"diverged"``.
    train_loss : array-like of shape (n_checks,), optional
        For `Tol` and `ProgressQuotient`.
    min_iter : int, default=0
        The warm-up, in checks.

    Examples
    --------
    >>> from sklearn_estop import rules
    >>> rules.replay([rules.Patience(2)], [4.0, 3.0, 3.5, 3.2, 1.0])
    Replay(n_iter=4, best_iter=2, stop_reason=<StopReason.PATIENCE: 'patience'>)
    """
    require(is_count(min_iter, 0), "min_iter", min_iter, "an int >= 0")
    monitor = Monitor(as_rules(rules), min_iter)
    curves = {"valid_loss": [float(loss) for loss in valid_loss]}
    n_checks = len(curves["valid_loss"])
    if train_loss is not None:
        curves["train_loss"] = [float(loss) for loss in train_loss]
        if (length := len(curves["train_loss"])) != n_checks:
            raise ValueError(f"valid_loss has {n_checks} values, but train_loss has {length}.")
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
    return Replay(n_checks, best_iter, None)
