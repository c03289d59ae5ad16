"""The part of the reference that the classifier and the regressor share."""

import inspect

_PARAMETERS = """\
module : None, or torch.nn.Module class, factory or instance, default=None
    ``None`` is the built-in `MLP`. A class or factory whose signature names ``n_features`` or
    ``n_outputs`` gets them from the data. An instance is deep-copied with its weights.
criterion : None, str, or torch loss class, instance or function, default=None
    By task: cross-entropy on logits, binary cross-entropy for multilabel y, or squared error.
    The regressor also takes ``"squared_error"``, ``"absolute_error"``, ``"poisson"``, ``"gamma"``
    and ``"quantile"`` (with ``criterion__quantile``), as scikit-learn's boosting does.
    With ``"module"``, ``forward`` gets y as ``labels``, and returns a dict with ``"loss"``.
optimizer : None or torch optimizer class, default=None
    ``None`` is AdamW with tuned settings. A class that you name gets torch's own defaults.
lr : float or "auto", default="auto"
    ``"auto"`` is tuned for the built-in module, and found by a short trial for your own. For an
    optimizer that you name, it is that optimizer's default.
batch_size : int or "auto", default="auto"
    ``-1`` is the full batch. ``"auto"`` grows with the rows, and is the full batch for L-BFGS.
callbacks : list of skorch callbacks, optional
    Each fit works on copies, which are in ``net_.callbacks_``.
validation_fraction : float, "auto" or None, default="auto"
    The share of rows held out. ``"auto"`` is 0.15, and less beyond 100,000 rows. ``None`` trains
    on every row and stops on convergence alone.
validation_split : "random", "tail" or splitter, default="random"
    ``"random"`` is stratified for classes, and by group when ``groups`` is given. ``"tail"``
    holds out the last rows. Of a scikit-learn splitter, the last split is used.
scoring : str or callable, default="loss"
    What picks the best check: the validation loss, a scorer's name or
    ``scorer(estimator, X, y)``, higher being better.
check_every : int, "epoch" or "auto", default="auto"
    The steps from one check, which validates the weights and asks the rules, to the next.
    ``"auto"`` is once an epoch, and more often where that is much work and ``patience="auto"``.
patience : int, "auto" or None, default="auto"
    Checks to wait for an improvement: epochs, unless `check_every` is a number. ``"auto"`` waits
    eight epochs, and less where the curve shows that no gain will come. ``None`` is off.
min_delta : float, default=0.0
    The absolute improvement that resets patience. It does not affect which check is returned.
min_iter : int, default=0
    Before this epoch, no rule ends the fit but divergence, `max_iter` and `max_time`.
tol : float or None, default=1e-6
    Tolerance on the relative change of the training loss.
grad_tol : float, "auto" or None, default="auto"
    Tolerance on the full-data gradient norm, relative to its initial value. It costs a pass over
    the data, so ``"auto"`` is off with validation rows. Without them it is 1e-4, and also waits
    for the relative change of the loss to be below that.
param_tol : float or None, default=None
    Tolerance on ``‖w - w_prev‖ / ‖w‖`` over an epoch.
tol_patience : int, default=3
    Consecutive epochs for which one of the three tolerances must hold.
max_iter : int, default=1000
    The most epochs to run.
max_time : float or None, default=None
    Seconds, after which the fit ends with the step under way and a last check.
rules : list of Rule, optional
    More rules, from `sklearn_estop.rules` or your own.
weight_averaging : bool or "auto", default="auto"
    Validate and return an exponential moving average of the weights. ``"auto"`` does so when
    there are validation rows.
refit : bool, default=False
    After stopping, train afresh on all rows, ``X_val`` too, for `best_iter_` epochs. The stop
    attributes go on describing the run that chose the length.
preprocessor : transformer, "auto" or None, default="auto"
    Cloned, and fitted on the training rows alone. ``"auto"`` is `TablePreparation` for the
    built-in module and nothing for your own.
collate_fn : callable, optional
    Turns a list of x items into one batch: a tensor, or a mapping of keyword arguments.
augment : callable, optional
    ``augment(x, y) -> (x, y)``, applied to each training batch on the device, and nowhere else.
num_workers : int, default=0
    Processes that read and collate the items of a ``Dataset`` or a list.
precision : "float32", "bfloat16" or "float16", default="float32"
    The other two run the module under ``torch.autocast``, and ``"float16"`` scales the loss. The
    weights keep their type.
micro_batch_size : int, optional
    The most rows that go through the module at once. A batch's gradient is summed over its slices.
snapshot_dir : path or None, default=None
    Keep the best weights in a file under this folder instead of in memory.
resume : bool, default=False
    Keep the whole run under `snapshot_dir`, and continue one of the same data and settings if it
    is there. The stop parameters may differ.
device : str or torch.device, default="cpu"
    ``"auto"`` is CUDA, or else MPS, where there is one.
compile : bool, default=False
    Run the forward and backward pass through ``torch.compile``.
warm_start : bool, default=False
    Train on from `module_`, with the same split. The earlier best still counts, and patience
    starts afresh.
random_state : int, RandomState or None, default=None
    An int reproduces the split, the initial weights, the batches and dropout.
verbose : int, default=0
    Show a progress bar, and `stop_message_` at the end.
**params
    ``module__<name>``, ``criterion__<name>``, ``optimizer__<name>`` and
    ``callbacks__<callback>__<name>``, as in skorch."""

_ATTRIBUTES = """\
n_iter_ : int
    Epochs that the last call ran, counting one that was begun.
best_iter_ : int
    The epoch of `history_`, from 1, whose weights were returned. 0 is the starting weights.
n_steps_, best_step_ : int
    The same two in steps of the optimizer.
stop_reason_ : StopReason
    What ended the fit. It equals its string: ``stop_reason_ == "patience"``.
stop_message_ : str
    One sentence with the figures that ended the fit.
loss_curve_ : list of float
    The training loss from one check to the next.
validation_scores_ : list of float or None
    Higher is better: minus the loss under ``scoring="loss"``. ``None`` without validation.
best_validation_score_ : float or None
    The score of `best_iter_`. As the best of many it is too optimistic (selection bias), so
    report a test score.
history_ : dict of lists
    One row a check, ready for ``pd.DataFrame``: ``epoch``, ``step``, ``train_loss``, ``lr``,
    ``seconds`` and, where measured, ``valid_loss``, ``valid_score``, ``grad_norm`` and
    ``param_change``. Warm starts and `partial_fit` append to it.
validation_indices_ : ndarray or None
    The held-out rows of X; ``None`` where there was no internal split.
module_ : torch.nn.Module
    The trained module, in eval mode.
net_ : skorch.NeuralNet
    The net that trained it.
preprocessor_ : transformer or None
    The fitted preprocessor.
snapshot_path_ : Path or None
    The file under `snapshot_dir` that holds the returned weights.
n_features_in_ : int
    The length of the second axis of X.
feature_names_in_ : ndarray of str
    The column names, if X had them."""


def with_shared_reference[Estimator: type](estimator: Estimator) -> Estimator:
    template = inspect.cleandoc(estimator.__doc__ or "")
    estimator.__doc__ = template.format(parameters=_PARAMETERS, attributes=_ATTRIBUTES)
    return estimator
