"""Trains afresh on every row, for the length that validation chose."""

import copy
import time

from .._data import preprocessing
from .._data.sample import Sample, joined
from ..rules import MaxIter, StopReason
from ..rules._monitor import Monitor
from .fitting import Fitting
from .report import NoUsableEpoch, warn


def refit_on_all_rows(chosen: Fitting, sample: Sample, given: Sample | None) -> None:
    """Replace the fitted estimator's model, and leave its stop attributes as they are."""
    estimator = chosen.estimator
    holder, draft = estimator._unfitted_copy(), copy.copy(estimator)
    del draft.best_iter_, draft.history_
    draft.preprocessor_ = holder.preprocessor_
    if given is not None:
        X, y, weight = joined(sample, given)
        sample = Sample(X, preprocessing.read_for(draft.preprocessor_, X), y, weight)
    train, _ = draft._weigh(sample.without_weightless_rows(), None)
    batch_size = estimator.net_.batch_size
    fitting = Fitting(holder, draft, train, None, time.perf_counter())
    try:
        stop = fitting.execute(
            Monitor([MaxIter(estimator.best_iter_)]),
            [],
            batch_size=-1 if batch_size >= len(chosen.train.y) else batch_size,
            averaging=chosen.plan.averaging,
            earlier_history=estimator.net_.history,
        )
    except NoUsableEpoch as failure:
        stop = failure.stop
    if stop.reason is StopReason.DIVERGED or len(fitting.run.epochs) < estimator.best_iter_:
        warn(f"The refit stopped because {stop.detail}, so the model from before it is kept.")
        return
    if hasattr(estimator.net_, "initial_grad_norm_"):  # history_ is read against it
        holder.net_.initial_grad_norm_ = estimator.net_.initial_grad_norm_
    replaced = ("net_", "module_", "preprocessor_", "snapshot_path_")
    estimator.__dict__.update(
        {name: getattr(holder, name) for name in replaced}, _was_refitted=True
    )
